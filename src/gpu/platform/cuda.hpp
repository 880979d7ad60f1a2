// The platform's instructions in CUDA. emulator.hpp says what each one does.
#pragma once

#include "gpu/basics.hpp"
#include "gpu/platform/soft_bf16.hpp"

#define GDN_PLATFORM cuda

namespace gdn::gpu::cuda {

// Unlike __syncthreads, this may be reached at different places by different warps.
GDN_DEVICE void barrier() { asm volatile("barrier.sync 0;" ::: "memory"); }

GDN_DEVICE void subwarp_barrier() { __syncwarp(); }

GDN_DEVICE int warp_uniform(int value) { return __shfl_sync(~0U, value, 0); }

GDN_DEVICE bool warp_any(bool holds) { return __any_sync(~0U, holds) != 0; }

template <class T, int N>
GDN_DEVICE Array<T, N> shuffle_xor(Array<T, N> values, int mask) {
  GDN_UNROLL
  for (int i = 0; i < N; ++i) values[i] = __shfl_xor_sync(~0U, values[i], mask);
  return values;
}

GDN_DEVICE void atomic_or(int32_t* target, int32_t bits) { atomicOr(target, bits); }
GDN_DEVICE int32_t atomic_exchange(int32_t* target, int32_t value) {
  return atomicExch(target, value);
}
GDN_DEVICE int32_t atomic_add(int32_t* target, int32_t value) { return atomicAdd(target, value); }

GDN_DEVICE int lowest_bit(uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }
GDN_DEVICE float fma(float a, float b, float c) { return fmaf(a, b, c); }
GDN_DEVICE float exp(float x) { return expf(x); }
GDN_DEVICE float log(float x) { return logf(x); }
GDN_DEVICE float inverse_sqrt(float x) { return rsqrtf(x); }

GDN_DEVICE float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

GDN_DEVICE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

GDN_DEVICE float from_f16(uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

GDN_DEVICE uint16_t to_f16(float x) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

GDN_DEVICE uint32_t to_bf16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return soft_bf16(low) | soft_bf16(high) << 16;
#endif
}

GDN_DEVICE int opaque(int x) {
  asm volatile("" : "+r"(x));
  return x;
}

GDN_DEVICE int64_t opaque(int64_t x) {
  asm volatile("" : "+l"(x));
  return x;
}

// The compiler would cancel the two conversions, and with them what they say.
template <class T>
GDN_DEVICE T* in_global_memory(T* address) {
  const auto global = static_cast<int64_t>(__cvta_generic_to_global(address));
  return static_cast<T*>(__cvta_global_to_generic(opaque(global)));
}

static __device__ uint32_t zero_word = 0;

// In PTX, since nvcc would branch around each load. Unless the two share one predicate, the second
// waits for the first to arrive.
GDN_DEVICE uint32_t load_number(uintptr_t address, bool wide, bool wanted) {
  uint32_t word;
  asm volatile(
      "{.reg .pred p; setp.ne.s32 p, %2, 0; @p ld.global.b32 %0, [%1]; @!p ld.global.u16 %0, [%1];}"
      : "=r"(word)
      : "l"(wanted ? address : __cvta_generic_to_global(&zero_word)), "r"(int{wide})
      : "memory");
  return word;
}

template <int kBytes>
struct alignas(kBytes) Aligned {
  uint32_t words[kBytes / 4];
};

template <class T>
GDN_DEVICE T load_vector(const void* from) {
  const auto vector = *static_cast<const Aligned<sizeof(T)>*>(from);
  return same_bits<T>(vector);
}

template <class T>
GDN_DEVICE void store_vector(void* to, const T& value) {
  *static_cast<Aligned<sizeof(T)>*>(to) = same_bits<Aligned<sizeof(T)>>(value);
}

// In PTX, since nvcc splits many such stores into single words.
template <int N>
GDN_DEVICE void store_global(void* to, const Words<N>& x) {
  const size_t address = __cvta_generic_to_global(to);
  if constexpr (N == 4) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(x[0]), "r"(x[1]),
                 "r"(x[2]), "r"(x[3])
                 : "memory");
  } else {
    store_vector(to, x);
  }
}

GDN_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The rest needs sm_80.

GDN_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

GDN_DEVICE void start_copy(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

GDN_DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
GDN_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

GDN_DEVICE Words<4> ldmatrix(const uint16_t* row) {
  Words<4> x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(shared_address(row))
               : "memory");
  return x;
}

GDN_DEVICE Words<4> ldmatrix_transposed(const uint16_t* row) {
  Words<4> x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(shared_address(row))
               : "memory");
  return x;
}

GDN_DEVICE Floats<4> mma_m16n8k16(Words<4> a, Words<2> b, Floats<4> c) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  return c;
}

}  // namespace gdn::gpu::cuda
