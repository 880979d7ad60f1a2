// The platform's instructions on AMD GPUs. emulator.hpp says what each one does.
// Only compiler builtins are used, so ROCm's device libraries need not be installed.
#pragma once

#include "gpu/basics.hpp"
#include "gpu/platform/soft_bf16.hpp"

#define GDN_PLATFORM hip

namespace gdn::gpu::hip {

GDN_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

GDN_DEVICE void subwarp_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

GDN_DEVICE int warp_uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

GDN_DEVICE bool warp_any(bool holds) { return __builtin_amdgcn_ballot_w64(holds) != 0; }

template <class T, int N>
GDN_DEVICE Array<T, N> shuffle_xor(Array<T, N> values, int mask) {
  const int lane = __builtin_amdgcn_mbcnt_hi(~0U, __builtin_amdgcn_mbcnt_lo(~0U, 0));
  GDN_UNROLL
  for (int i = 0; i < N; ++i) {
    const int word = __builtin_amdgcn_ds_bpermute(4 * (lane ^ mask), same_bits<int>(values[i]));
    values[i] = same_bits<T>(word);
  }
  return values;
}

GDN_DEVICE void atomic_or(int32_t* target, int32_t bits) {
  __hip_atomic_fetch_or(target, bits, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
GDN_DEVICE int32_t atomic_exchange(int32_t* target, int32_t value) {
  return __hip_atomic_exchange(target, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}
GDN_DEVICE int32_t atomic_add(int32_t* target, int32_t value) {
  return __hip_atomic_fetch_add(target, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

GDN_DEVICE int lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }
GDN_DEVICE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
GDN_DEVICE float exp(float x) { return __builtin_expf(x); }
GDN_DEVICE float log(float x) { return __builtin_logf(x); }
GDN_DEVICE float inverse_sqrt(float x) { return 1.0F / __builtin_sqrtf(x); }

GDN_DEVICE float rough_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
GDN_DEVICE float rough_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

GDN_DEVICE float from_f16(uint16_t bits) { return same_bits<_Float16>(bits); }
GDN_DEVICE uint16_t to_f16(float x) { return same_bits<uint16_t>(static_cast<_Float16>(x)); }
GDN_DEVICE uint32_t to_bf16_pair(float low, float high) {
  return soft_bf16(low) | soft_bf16(high) << 16;
}

template <class T>
GDN_DEVICE T opaque(T x) {
  asm volatile("" : "+v"(x));
  return x;
}

template <class T>
GDN_DEVICE T* in_global_memory(T* address) {
  return as_global(address);
}

GDN_DEVICE uint32_t load_number(uintptr_t address, bool wide, bool wanted) {
  if (!wanted) return 0;
  return wide ? *in_global_memory(reinterpret_cast<const uint32_t*>(address))
              : *in_global_memory(reinterpret_cast<const uint16_t*>(address));
}

template <class T, int N>
using Native __attribute__((ext_vector_type(N))) = T;

template <class T>
GDN_DEVICE T load_vector(const void* from) {
  const auto vector = *static_cast<const Native<uint32_t, sizeof(T) / 4>*>(from);
  return same_bits<T>(vector);
}

template <class T>
GDN_DEVICE void store_vector(void* to, const T& value) {
  using Vector = Native<uint32_t, sizeof(T) / 4>;
  *static_cast<Vector*>(to) = same_bits<Vector>(value);
}

template <int N>
GDN_DEVICE void store_global(void* to, const Words<N>& x) {
  store_vector(to, x);
}

GDN_DEVICE void prefetch(const void* /*address*/) {}

// These GPUs have no asynchronous copy. The waves that copy are not the ones that multiply, so an
// ordinary one overlaps with the products all the same.
GDN_DEVICE void start_copy(void* to, const void* from) {
  store_vector(to, load_vector<Words<4>>(from));
}
GDN_DEVICE void close_copy_group() {}
template <int kPending>
GDN_DEVICE void await_copies() {}

// A WMMA is opaque so that it stays where it is written. The compiler would put it off until its
// result is used, and keep every operand in registers until then.
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__) || defined(__gfx9_4_generic__)
#define GDN_HIP_CDNA
GDN_DEVICE Floats<4> mfma_16x16x16(Words<2> a, Words<2> b, Floats<4> c) {
  return same_bits<Floats<4>>(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k(
      same_bits<Native<short, 4>>(a), same_bits<Native<short, 4>>(b),
      same_bits<Native<float, 4>>(c), 0, 0, 0));
}
#elif defined(__GFX11__) && !defined(__gfx1170__) && !defined(__gfx1171__) && \
    !defined(__gfx1172__) && !defined(__gfx11_7_generic__)  // these have RDNA 4's WMMA
#define GDN_HIP_RDNA3
GDN_DEVICE Floats<8> wmma_rdna3(Words<8> a, Words<8> b, Floats<8> c) {
  return same_bits<Floats<8>>(opaque(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(
      same_bits<Native<short, 16>>(a), same_bits<Native<short, 16>>(b),
      same_bits<Native<float, 8>>(c))));
}
#elif defined(__GFX11__) || defined(__gfx1200__) || defined(__gfx1201__) || \
    defined(__gfx12_generic__)
#define GDN_HIP_RDNA4
GDN_DEVICE Floats<8> wmma_rdna4(Words<4> a, Words<4> b, Floats<8> c) {
  return same_bits<Floats<8>>(opaque(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(
      same_bits<Native<short, 8>>(a), same_bits<Native<short, 8>>(b),
      same_bits<Native<float, 8>>(c))));
}
#endif

}  // namespace gdn::gpu::hip
