// Writes a warp's 16 value columns of a state, which it holds in tiles, as the base of a compact
// slot.
#pragma once

#include "gpu/chunked/tiles.hpp"
#include "gpu/compact.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// With int16, `cover` has to see every tile, and `settle` follow, before the first `store`. Each
// takes kCount tiles from tile `first` on.
template <class Arch>
class CompactTiles {
 public:
  using Sums = typename Tiles<Arch>::Sums;

  // `origin` is the lane's first sum: its value column and its key.
  GDN_DEVICE CompactTiles(const CompactHead& record, Position origin)
      : record_(record), origin_(origin) {}

  [[nodiscard]] GDN_DEVICE bool needs_scales() const { return record_.is_int16(); }

  template <int kCount>
  GDN_DEVICE void cover(const Array<Sums, kCount>& tiles) {
    GDN_UNROLL
    for (int n = 0; n < kCount * Arch::kSums; ++n) {
      scales_.cover(column_of(n % Arch::kSums), tiles[n / Arch::kSums][n % Arch::kSums]);
    }
  }

  // The whole warp has to call it.
  GDN_DEVICE void settle() {
    GDN_UNROLL
    for (int mask = 1; mask < Arch::kLanes; mask *= 2) {
      if (Arch::sum_at(mask, 0).row == 0) scales_.merge(mask);
    }
  }

  template <int kCount>
  GDN_DEVICE void store(int first, const Array<Sums, kCount>& tiles) const {
    if (origin_.row >= record_.columns()) return;
    float* const base = in_global_memory(record_.base(origin_.column, origin_.row));
    const Floats<2> to_units = {scales_.to_units(0), scales_.to_units(kColumns - 1)};
    GDN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if ((first + j) * kTile >= record_.keys()) break;
      GDN_UNROLL
      for (int i = 0; i < Arch::kSums; i += 2) {
        const Position at = Arch::sum_at(0, i);
        const int key = (first + j) * kTile + at.column;
        if (record_.is_int16()) {
          base[key / 2 * kRowWords + at.row] = same_bits<float>(
              quantized_pair(tiles[j][i], tiles[j][i + 1], to_units[column_of(i)]));
        } else {
          base[key * kRowWords + at.row] = tiles[j][i];
          base[(key + 1) * kRowWords + at.row] = tiles[j][i + 1];
        }
      }
    }
  }

  // The scales, and an empty log.
  GDN_DEVICE void finish() const {
    if (origin_.row >= record_.columns() || origin_.column != 0) return;
    GDN_UNROLL
    for (int n = 0; n < kColumns; ++n) {
      const int column = origin_.row + n * kTile / 2;
      if (record_.is_int16()) {
        *in_global_memory(record_.scales() + column) = same_bits<float>(scales_.bits()[n]);
      }
      if (column % kCountColumns == 0)
        *in_global_memory(record_.counts() + column / kCountColumns) = 0;
    }
  }

 private:
  static constexpr int kRowWords = CompactHead::kLineWords;
  static_assert(kRowWords == kTile);

  // A lane holds one value column, or two that lie half a tile apart.
  static constexpr int kColumns = Arch::kSumRows;
  GDN_DEVICE static int column_of(int sum) { return Arch::sum_at(0, sum).row / (kTile / 2); }

  CompactHead record_;
  Position origin_;
  ColumnScales<kColumns> scales_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
