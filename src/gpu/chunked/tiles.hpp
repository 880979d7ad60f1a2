// The tile layer: one warp's products of 16 x 16 tiles, sums += left right^T, on any architecture.
//
// An architecture (arch/) gives:
//   kLanes, kSums, kWords  a warp's lanes, and a lane's floats of sums and words of an operand
//   kSumRows               the rows that a lane's sums lie in: one, or two half a tile apart
//   sum_at(lane, i)        where a lane's i-th sum lies: at sum_at(lane, 0) + sum_at(0, i), with
//                          sums 2j and 2j + 1 neighbours in a row
//   right_at(lane, i)      likewise for the right operand's elements
//   left_from(pairs, lane) the left operand that equals sums rounded to pairs of bf16
//   multiply_add(left, right, sums)
//   kLoadsTiles            whether it has its own load_right and load_right_transposed
//   kOutputWarps           whether its shared memory can hold what the scan hands to such warps
#pragma once

#include "gpu/chunked/records.hpp"
#include "gpu/memory.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// A matrix product cannot leave out a term by giving it a weight of 0, unless it is finite. So what
// is not is taken out before a product, and NaN is put into the results that depend on it.
GDN_DEVICE bool is_finite_in_bf16(float x) { return x >= -0x1.fep127F && x <= 0x1.fep127F; }
GDN_DEVICE float not_a_number() { return same_bits<float>(0x7fc00000U); }

constexpr uint32_t kNanPair = 0x7fc07fc0;  // turns any two bf16 that it is ORed with into NaN

GDN_DEVICE bool has_bit(uint32_t bits, int bit) { return (bits >> bit & 1U) != 0; }

// Rounds x to pairs of bf16 and leaves in it what that has lost, for the next part to take.
template <int N>
GDN_DEVICE Words<N / 2> take_part(Floats<N>& x) {
  Words<N / 2> pairs;
  GDN_UNROLL
  for (int i = 0; i < N; i += 2) {
    const uint32_t pair = to_bf16_pair(x[i], x[i + 1]);
    x[i] -= same_bits<float>(pair << 16);
    x[i + 1] -= same_bits<float>(pair & 0xffff0000U);
    pairs[i / 2] = pair;
  }
  return pairs;
}

// Writes eight neighbouring numbers of a row into each part of a tile.
GDN_DEVICE void store_in_tile(uint16_t* tile, int row, int column, Floats<8> x, int parts) {
  uint16_t* to = tile + tile_offset(row % kTile, column % kTile);
  store_vector(to, take_part(x));
  if (parts > 1) store_vector(to + kTileElements, take_part(x));
}

template <class Arch>
struct Tiles {
  using Sums = Floats<Arch::kSums>;
  using Part = Words<Arch::kWords>;
  template <int kParts>
  using Operand = Array<Part, kParts>;

  int lane;

  [[nodiscard]] GDN_DEVICE Position sum_at(int i) const { return Arch::sum_at(lane, i); }

  // Sums whose every row is `factors`.
  [[nodiscard]] GDN_DEVICE Sums repeat_row(const float* factors) const {
    Array<Floats<2>, Arch::kSums / 2> pairs;
    GDN_UNROLL
    for (int i = 0; i < Arch::kSums; i += 2) {
      pairs[i / 2] = load_vector<Floats<2>>(factors + sum_at(i).column);
    }
    return same_bits<Sums>(pairs);
  }

  [[nodiscard]] GDN_DEVICE Sums scale_columns(Sums sums, const float* factors) const {
    const Sums row = repeat_row(factors);
    GDN_UNROLL
    for (int i = 0; i < Arch::kSums; ++i) sums[i] *= row[i];
    return sums;
  }

  template <int kParts>
  [[nodiscard]] GDN_DEVICE Operand<kParts> as_left(Sums sums) const {
    return each_part<kParts>([&](int) { return Arch::left_from(take_part(sums), lane); });
  }

  // The three loads read shared memory.

  template <int kParts>
  [[nodiscard]] GDN_DEVICE Operand<kParts> load_left(const uint16_t* tile) const {
    return each_part<kParts>([&](int offset) {
      Words<Arch::kSums / 2> pairs;
      GDN_UNROLL
      for (int i = 0; i < Arch::kSums; i += 2) {
        const Position at = sum_at(i);
        pairs[i / 2] = load_vector<uint32_t>(tile + offset + tile_offset(at.row, at.column));
      }
      return Arch::left_from(pairs, lane);
    });
  }

  template <int kParts>
  [[nodiscard]] GDN_DEVICE Operand<kParts> load_right(const uint16_t* tile) const {
    return each_part<kParts>([&](int offset) {
      if constexpr (Arch::kLoadsTiles) {
        return Arch::load_right(tile + offset, lane);
      } else {
        return load_along_rows(tile + offset);
      }
    });
  }

  template <int kParts>
  [[nodiscard]] GDN_DEVICE Operand<kParts> load_right_transposed(const uint16_t* tile) const {
    if constexpr (Arch::kLoadsTiles) {
      return each_part<kParts>(
          [&](int offset) { return Arch::load_right_transposed(tile + offset, lane); });
    } else {
      return gather_right_transposed<kParts>(tile);
    }
  }

  // Element by element, from any memory.
  template <int kParts>
  [[nodiscard]] GDN_DEVICE Operand<kParts> gather_right_transposed(const uint16_t* tile) const {
    const auto offset_of = [](Position at) { return tile_offset(at.column, at.row); };
    const uint16_t* first = tile + offset_of(Arch::right_at(lane, 0));
    return each_part<kParts>([&](int offset) {
      Part part;
      GDN_UNROLL
      for (int i = 0; i < Arch::kWords; ++i) {
        part[i] = first[offset + offset_of(Arch::right_at(0, 2 * i))] |
                  uint32_t{first[offset + offset_of(Arch::right_at(0, 2 * i + 1))]} << 16;
      }
      return part;
    });
  }

  // The product of two second parts is below the error of the split itself, and is left out.
  template <int kLeft, int kRight>
  GDN_DEVICE static void multiply_add(Sums& sums, const Operand<kLeft>& left,
                                      const Operand<kRight>& right) {
    sums = Arch::multiply_add(left[0], right[0], sums);
    if constexpr (kLeft > 1) sums = Arch::multiply_add(left[1], right[0], sums);
    if constexpr (kRight > 1) sums = Arch::multiply_add(left[0], right[1], sums);
  }

 private:
  template <int kParts, class Make>
  GDN_DEVICE static Operand<kParts> each_part(Make make) {
    Operand<kParts> operand;
    GDN_UNROLL
    for (int part = 0; part < kParts; ++part) operand[part] = make(part * kTileElements);
    return operand;
  }

  // For layouts in which a lane's elements are neighbours in a row.
  [[nodiscard]] GDN_DEVICE Part load_along_rows(const uint16_t* tile) const {
    constexpr int kRunWords = lesser(Arch::kWords, 4);
    Array<Words<kRunWords>, Arch::kWords / kRunWords> runs;
    GDN_UNROLL
    for (int run = 0; run < Arch::kWords / kRunWords; ++run) {
      const Position at = Arch::right_at(lane, 2 * kRunWords * run);
      runs[run] = load_vector<Words<kRunWords>>(tile + tile_offset(at.row, at.column));
    }
    return same_bits<Part>(runs);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
