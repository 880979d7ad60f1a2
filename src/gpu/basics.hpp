// The few types that kernels use in place of the standard library, which device code lacks.
#pragma once

#include "core/tensor.hpp"

#if defined(__CUDACC__) || defined(__HIP__)
#define GDN_DEVICE __attribute__((device)) inline __attribute__((always_inline))
#define GDN_UNROLL _Pragma("unroll")
#define GDN_NO_UNROLL _Pragma("unroll 1")
#else
#define GDN_DEVICE inline
#define GDN_UNROLL
#define GDN_NO_UNROLL
#endif

namespace gdn::gpu {

// Threads that can shuffle values among themselves on every GPU: a warp, or half a wave of 64.
constexpr int kSubwarp = 32;

template <class T>
GDN_HOST_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
GDN_HOST_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

// Unlike ?: on two variables, it cannot become a choice between their addresses.
template <class T>
GDN_HOST_DEVICE constexpr T choose(bool first, T a, T b) {
  return first ? a : b;
}

template <class Int>
GDN_HOST_DEVICE constexpr Int pieces(Int total, Int piece) {
  return (total + piece - 1) / piece;
}

// It stays in registers as long as every index is a constant after unrolling.
template <class T, int N>
struct Array {
  T items[N];

  GDN_HOST_DEVICE constexpr T& operator[](int i) { return items[i]; }
  GDN_HOST_DEVICE constexpr const T& operator[](int i) const { return items[i]; }
};

template <int N>
using Floats = Array<float, N>;

template <int N>
using Words = Array<uint32_t, N>;

struct Position {
  int row, column;
};

template <class To, class From>
GDN_DEVICE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

struct Quotient {
  int64_t whole;
  int rest;
};

// Of a number below 2^63. GPUs have no instruction for this, and the 64-bit routine is long.
GDN_HOST_DEVICE inline Quotient divide(int64_t number, int divisor) {
  const int64_t whole = number >> 32 == 0
                            ? static_cast<uint32_t>(number) / static_cast<uint32_t>(divisor)
                            : number / divisor;
  return {whole, static_cast<int>(number - whole * divisor)};
}

// Where a thread stands in its launch.
struct Block {
  int64_t index;
  int thread;
  int threads;
  std::byte* shared;  // 16-byte aligned, with any contents

  template <class T>
  [[nodiscard]] GDN_DEVICE T& shared_as() const {
    return *reinterpret_cast<T*>(shared);
  }
};

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

// What the launch code has to know of a GPU.
struct DeviceTraits {
  int lanes;
  int multiprocessors;
  int shared_bytes;  // the most that one block may have
  int64_t max_blocks;
  bool has_matrix_units;
  bool has_output_warps = false;  // as its architecture's kOutputWarps
};

}  // namespace gdn::gpu
