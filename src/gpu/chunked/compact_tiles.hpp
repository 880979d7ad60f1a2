// Takes a warp's 16 value columns of a state, which it holds in tiles, out of a compact slot and
// into one.
#pragma once

#include "gpu/chunked/tiles.hpp"
#include "gpu/compact.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// To write int16, `cover` has to see every tile, and `settle` follow, before the first `store`.
// Each takes kCount tiles from tile `first` on.
template <class Arch>
class CompactTiles {
 public:
  using Sums = typename Tiles<Arch>::Sums;

  // `origin` is the lane's first sum: its value column and its key. It is opaque, or addresses that
  // follow from it would wait in registers throughout the scan.
  GDN_DEVICE CompactTiles(const CompactHead& record, Position origin)
      : record_(record), origin_{opaque(origin.row), opaque(origin.column)} {}

  // The base, with the log replayed on it.
  template <int kCount>
  [[nodiscard]] GDN_DEVICE Array<Sums, kCount> load() const {
    Array<Sums, kCount> state = {};
    if (origin_.row >= record_.columns()) return state;
    const float* const base = in_global_memory(record_.base(origin_.column, origin_.row));
    if (record_.is_int16()) {
      const Floats<kColumns> scales = own_columns(record_.scales());
      for_each_pair<kCount>(0, [&](int j, int i, int key, int row) {
        const float word = base[key / 2 * kRowWords + row];
        state[j][i] = dequantized(word, false) * scales[column_of(i)];
        state[j][i + 1] = dequantized(word, true) * scales[column_of(i)];
      });
    } else {
      for_each_pair<kCount>(0, [&](int j, int i, int key, int row) {
        state[j][i] = base[key * kRowWords + row];
        state[j][i + 1] = base[(key + 1) * kRowWords + row];
      });
    }

    const int logged = record_.logged(origin_.row);
    GDN_NO_UNROLL
    for (int entry = 0; entry < logged; ++entry) {
      const float* const keys = in_global_memory(record_.key(entry) + origin_.column);
      const float* const decays = in_global_memory(record_.decay(entry) + origin_.column);
      const float scalar = *in_global_memory(record_.decay(entry));
      const Floats<kColumns> u = own_columns(record_.update(entry));
      if (record_.per_channel()) {
        for_each_pair<kCount>(0, [&](int j, int i, int key, int) {
          const auto decay = load_vector<Floats<2>>(decays + key);
          state[j][i] *= decay[0];
          state[j][i + 1] *= decay[1];
        });
      }
      const float decay = choose(record_.per_channel(), 1.0F, scalar);
      for_each_pair<kCount>(0, [&](int j, int i, int key, int) {
        const auto pair = load_vector<Floats<2>>(keys + key);
        state[j][i] = fma(pair[0], u[column_of(i)], state[j][i] * decay);
        state[j][i + 1] = fma(pair[1], u[column_of(i)], state[j][i + 1] * decay);
      });
    }
    return state;
  }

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
    if (record_.is_int16()) {
      for_each_pair<kCount>(first, [&](int j, int i, int key, int row) {
        base[key / 2 * kRowWords + row] =
            same_bits<float>(quantized_pair(tiles[j][i], tiles[j][i + 1], to_units[column_of(i)]));
      });
    } else {
      for_each_pair<kCount>(first, [&](int j, int i, int key, int row) {
        base[key * kRowWords + row] = tiles[j][i];
        base[(key + 1) * kRowWords + row] = tiles[j][i + 1];
      });
    }
  }

  // The scales, and an empty log.
  GDN_DEVICE void finish() const {
    if (origin_.row >= record_.columns() || origin_.column != 0) return;
    GDN_UNROLL
    for (int n = 0; n < kColumns; ++n) {
      const int column = origin_.row + n * kTile / 2;
      if (record_.is_int16()) {
        *in_global_memory(record_.scales() + column) = scales_.scale(n);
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

  [[nodiscard]] GDN_DEVICE Floats<kColumns> own_columns(const float* row) const {
    Floats<kColumns> own;
    GDN_UNROLL
    for (int n = 0; n < kColumns; ++n)
      own[n] = *in_global_memory(row + origin_.row + n * kTile / 2);
    return own;
  }

  // Calls body(tile, sum, key, column) for each sum of an even key that the record has, counting
  // from the lane's origin. The next sum is that of the next key.
  template <int kCount, class Body>
  GDN_DEVICE void for_each_pair(int first, Body body) const {
    GDN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if ((first + j) * kTile >= record_.keys()) continue;
      GDN_UNROLL
      for (int i = 0; i < Arch::kSums; i += 2) {
        body(j, i, (first + j) * kTile + Arch::sum_at(0, i).column, Arch::sum_at(0, i).row);
      }
    }
  }

  CompactHead record_;
  Position origin_;
  ColumnScales<kColumns> scales_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
