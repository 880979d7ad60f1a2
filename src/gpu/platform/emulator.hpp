// What a platform provides to the kernels, and the emulator's version of it.
#pragma once

#include <cmath>
#include <cstring>
#include <utility>

#include "gpu/basics.hpp"
#include "gpu/platform/soft_bf16.hpp"

#define GDN_PLATFORM emulator

namespace gdn::gpu::emulator {

// ---- Threads ----

// Waits for the block's threads and orders their accesses to memory. Whole warps may reach it at
// different places in the source. The arguments let a test remove one barrier.
void barrier(const char* file = __builtin_FILE(), int line = __builtin_LINE());

// The same for a subwarp.
void subwarp_barrier(const char* file = __builtin_FILE(), int line = __builtin_LINE());

// A value that the warp's lanes agree on. Saying so makes a branch on it one for the whole warp.
int warp_uniform(int value);

// Whether it holds for any of the warp's lanes. They all have to call it.
bool warp_any(bool holds);

void shuffle_bytes(const void* own, void* partners, size_t bytes, int mask);

// The values of lane `lane ^ mask`. The whole subwarp has to call it, or the whole warp if the mask
// reaches further.
template <class T, int N>
Array<T, N> shuffle_xor(Array<T, N> values, int mask) {
  Array<T, N> partners;
  shuffle_bytes(&values, &partners, sizeof(values), mask);
  return partners;
}

// The exchange is atomic among the threads of one block, and the others in the whole grid.
inline void atomic_or(int32_t* target, int32_t bits) { *target |= bits; }
inline int32_t atomic_exchange(int32_t* target, int32_t value) {
  return std::exchange(*target, value);
}
inline int32_t atomic_add(int32_t* target, int32_t value) {
  return std::exchange(*target, *target + value);
}

// ---- Numbers ----

inline int lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }
inline float fma(float a, float b, float c) { return std::fma(a, b, c); }
inline float exp(float x) { return std::exp(x); }
inline float log(float x) { return std::log(x); }
inline float inverse_sqrt(float x) { return 1 / std::sqrt(x); }

// One instruction each, which may be two units in the last place off and flushes denormals.
inline float rough_exp2(float x) { return std::exp2(x); }
inline float rough_reciprocal(float x) { return 1 / x; }

float from_f16(uint16_t bits);
uint16_t to_f16(float x);
inline uint32_t to_bf16_pair(float low, float high) {
  return soft_bf16(low) | soft_bf16(high) << 16;
}

// The same value, which the compiler may not reason about or compute any earlier.
template <class Int>
Int opaque(Int x) {
  return x;
}

// ---- Memory ----

// The same address, with the promise that it is not in shared memory.
template <class T>
T* in_global_memory(T* address) {
  return address;
}

// Makes the launch fail.
void fault(const char* message);

inline void check_alignment(const void* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) fault("emulator: misaligned address");
}

// An unsigned number of 4 or else 2 bytes from global memory; 0 unless it is wanted.
inline uint32_t load_number(uintptr_t address, bool wide, bool wanted) {
  uint32_t word = 0;
  if (!wanted) return word;
  const int bytes = wide ? 4 : 2;
  const auto* from = reinterpret_cast<const void*>(address);  // NOLINT(performance-no-int-to-ptr)
  check_alignment(from, bytes);
  std::memcpy(&word, from, bytes);
  return word;
}

// One access of 4, 8 or 16 bytes, aligned to its size.
template <class T>
T load_vector(const void* from) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  check_alignment(from, sizeof(T));
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
void store_vector(void* to, const T& value) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  check_alignment(to, sizeof(T));
  std::memcpy(to, &value, sizeof(T));
}

// The same, to global memory.
template <int N>
void store_global(void* to, const Words<N>& x) {
  store_vector(to, x);
}

// A hint that a valid address in global memory is about to be read.
inline void prefetch(const void* address) {
  static_cast<void>(*static_cast<const volatile unsigned char*>(address));
}

// Copies 16 aligned bytes from global to shared memory, at any time until they are awaited.
void start_copy(void* to, const void* from);
void close_copy_group();
void finish_copies(int pending_groups);

// Waits for this thread's copies, except those of its latest kPending groups.
template <int kPending>
void await_copies() {
  finish_copies(kPending);
}

// ---- Matrix instructions, for a whole warp. The products return a b + c. ----

Words<4> ldmatrix(const uint16_t* row);
Words<4> ldmatrix_transposed(const uint16_t* row);
Floats<4> mma_m16n8k16(Words<4> a, Words<2> b, Floats<4> c);
Floats<4> mfma_16x16x16(Words<2> a, Words<2> b, Floats<4> c);
Floats<8> wmma_rdna3(Words<8> a, Words<8> b, Floats<8> c);
Floats<8> wmma_rdna4(Words<4> a, Words<4> b, Floats<8> c);

}  // namespace gdn::gpu::emulator
