// What follows from an instruction set's few definitions: memory access, shuffles and the loops
// that cut a range into register-sized blocks. A file in isa/ defines
//
//   Vec, Bits, Halves   kLanes floats, 32-bit integers and 16-bit integers
//   splat, fma, widen, narrow, from_f16, to_f16
//   splat_quad                      four floats, repeated
//   kChunkTokens                    tokens in a step of the fp32 kernels
//   kTileTokens                     room in a tile: more, if there is a kernel for matrix units
//   kMultipliesBlocks               then also whether those take their operands as Arm's does
//   kProductRows, kProductVectors   the block of sums that a matrix product keeps in registers
//   kSweepVectors                   the span of a recurrent pass
//   kDecodeVectors                  that of a vk pass which only applies or only recalls
//   kMathVectors                    vectors that go through an elementwise formula together
#pragma once

namespace gdn::cpu::GDN_ISA {

using Ints = decltype(Vec{} < Vec{});
using UnalignedVec [[gnu::aligned(alignof(float))]] = Vec;
static_assert(alignof(UnalignedVec) == alignof(float), "some spellings of this are ignored");

GDN_INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
GDN_INLINE void store(float* to, Vec x) { *reinterpret_cast<UnalignedVec*>(to) = x; }

template <int Rows, int N>
GDN_INLINE void store_block(const Vec (&sums)[Rows][N], float* to, int64_t pitch) {
  GDN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) store(to + r * pitch + n * kLanes, sums[r][n]);
  }
}

constexpr int padded(int count) { return round_up(count, kLanes); }

GDN_INLINE Vec from_bf16(Halves x) { return Vec(widen(x) << 16); }

GDN_INLINE Ints is_nan(Vec x) { return (Ints(x) & 0x7fffffff) > 0x7f800000; }

// To nearest even, in the high half. NaN may become a number.
GDN_INLINE Bits round_to_bf16(Vec x) { return Bits(x) + 0x7fff + (Bits(x) >> 16 & 1); }

GDN_INLINE Halves to_bf16(Vec x) {
  const Bits quiet_nan = Bits(x) | 0x400000;
  return narrow((is_nan(x) ? quiet_nan : round_to_bf16(x)) >> 16);
}

// Lane i of the result is element Pick::lane(i) of a followed by b.
template <class Pick, int... Lane>
GDN_INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, Lane...> /*lanes*/) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick::lane(Lane)...);
#else
  return __builtin_shuffle(a, b,
                           Bits{std::integral_constant<uint32_t, Pick::lane(Lane)>::value...});
#endif
}

template <class Pick>
GDN_INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>());
}

// Alternate runs of Distance lanes from a and from b: the even runs of each, or the odd ones.
template <int Distance, int Odd>
struct Runs {
  static constexpr int lane(int i) {
    return (i & ~Distance) + Odd * Distance + ((i & Distance) != 0 ? kLanes : 0);
  }
};

template <int Distance = kLanes / 2>
GDN_INLINE void transpose(Vec (&rows)[kLanes]) {
  GDN_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if ((i & Distance) != 0) continue;
    const Vec a = rows[i];
    const Vec b = rows[i + Distance];
    rows[i] = shuffle<Runs<Distance, 0>>(a, b);
    rows[i + Distance] = shuffle<Runs<Distance, 1>>(a, b);
  }
  if constexpr (Distance > 1) transpose<Distance / 2>(rows);
}

template <int Distance>
GDN_INLINE Vec fold(Vec a, Vec b) {
  return shuffle<Runs<Distance, 0>>(a, b) + shuffle<Runs<Distance, 1>>(a, b);
}

// Lane i of the result is the sum of the lanes of rows[i], within each run of Width lanes.
template <int Width = kLanes, int Distance = 1>
GDN_INLINE Vec sum_each(const Vec* rows) {
  if constexpr (Distance == Width) {
    return *rows;
  } else {
    return fold<Distance>(sum_each<Width, 2 * Distance>(rows),
                          sum_each<Width, 2 * Distance>(rows + Distance));
  }
}

template <int Distance = kLanes / 2>
GDN_INLINE float sum(Vec x) {
  x += shuffle<Runs<Distance, 1>>(x, x);
  if constexpr (Distance > 1) {
    return sum<Distance / 2>(x);
  } else {
    return x[0];
  }
}

template <int Size>
using Block = std::integral_constant<int, Size>;

// Calls body(Block<Size>, first) over [first, end): blocks of Largest while they fit, then of
// falling powers of two, down to Smallest. The body's register arrays take their size from it.
template <int Largest, int Smallest = 1, class Body>
GDN_INLINE void for_each_block(int first, int end, const Body& body) {
  for (; first + Largest <= end; first += Largest) body(Block<Largest>(), first);
  if constexpr (Largest > Smallest) {
    constexpr int kNext = 1 << (31 - __builtin_clz(Largest - 1));
    for_each_block<kNext, Smallest>(first, end, body);
  }
}

// The same over floats, in spans of whole vectors: body(Block<Vectors>, first_float).
template <int Vectors, int Fewest = 1, class Body>
GDN_INLINE void for_each_span(int floats, const Body& body) {
  for_each_block<Vectors, Fewest>(0, padded(floats) / kLanes,
                                  [&](auto vectors, int first) { body(vectors, first * kLanes); });
}

}  // namespace gdn::cpu::GDN_ISA
