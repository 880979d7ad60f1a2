// The base state of a compact slot: its int16 words as vectors, and writing a new one.
#pragma once

#include "cpu/simd/io/rows.hpp"
#include "cpu/simd/io/tile.hpp"

namespace gdn::cpu::GDN_ISA {

constexpr int kPanelColumns = CompactHead::kLineWords;

// N vectors of a base's columns, row after row.
class BaseRows {
 public:
  BaseRows(const CompactHead& record, int column)
      : row_(record.base(0, column)), panel_words_(record.panel_words()) {}

  // Vector n of the row that lies so many further on.
  [[nodiscard]] GDN_INLINE float* at(int n, int rows = 0) const {
    const int column = n * kLanes;
    return row_ + rows * kPanelColumns + column / kPanelColumns * panel_words_ +
           column % kPanelColumns;
  }
  GDN_INLINE void advance(int rows = 1) { row_ += rows * kPanelColumns; }

 private:
  float* row_;
  int64_t panel_words_;
};

// The even key's numbers and the odd key's, in units of kHighHalfUnit.
GDN_INLINE Vec low_halves(Vec words) {
  return __builtin_convertvector(Ints(Bits(words) << 16), Vec);
}
GDN_INLINE Vec high_halves(Vec words) {
  return __builtin_convertvector(Ints(Bits(words) & 0xffff0000), Vec);
}

template <int N>
[[gnu::noinline]] void quantize(Matrix from, int key_dim, const CompactHead& record, int column) {
  // Compared as integers, so that infinity and NaN win.
  Ints largest[2][N] = {};
  Bits sums[N] = {};
  for (int k = 0; k < key_dim; k += 2) {
    GDN_UNROLL
    for (int i = 0; i < 2 * N; ++i) {
      const auto magnitude = Ints(load(from.row(k + i / N) + i % N * kLanes)) & 0x7fffffff;
      Ints& most = largest[i / N][i % N];
      most = magnitude > most ? magnitude : most;
      sums[i % N] += Bits(magnitude);
    }
  }
  Vec to_units[N];
  GDN_UNROLL
  for (int n = 0; n < N; ++n) {
    auto most = Ints(splat(kLeastScale));
    for (const auto& half : largest) most = half[n] > most ? half[n] : most;
    const auto scale = Vec(GDN_SCALE_BITS(Bits(most), sums[n]));
    store(record.scales() + column + n * kLanes, scale);
    to_units[n] = kFullScale / scale;
  }

  BaseRows words(record, column);
  for (int k = 0; k < key_dim; k += 2, words.advance()) {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) {
      const auto rounded = [&](int key) GDN_INLINE_LAMBDA {
        return Bits(fma(load(from.row(key) + n * kLanes), to_units[n], splat(kInt16Rounder)));
      };
      store(words.at(n), Vec((rounded(k) & 0xffff) | rounded(k + 1) << 16));
    }
  }
}

// Writes N vectors of a base's columns, from `column` on. `from` starts with the first of them.
template <int N>
void write_span(Matrix from, int key_dim, const CompactHead& record, int column) {
  if (record.is_int16()) return quantize<N>(from, key_dim, record, column);
  BaseRows words(record, column);
  for (int k = 0; k < key_dim; ++k, words.advance()) {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) store(words.at(n), load(from.row(k) + n * kLanes));
  }
}

// Whether a tile's vectors reach as far as the record's rows, which are padded further.
inline bool fills(const Tile& tile, const CompactHead& record) {
  return tile.key_dim == record.keys() && tile.columns == record.columns();
}

inline void set_count(const CompactHead& record, int entries) {
  std::memset(record.counts(), entries, record.columns() / kCountColumns);
}

// Leaves the record with `state` and an empty log.
inline void write_base(Matrix state, const Tile& tile, const CompactHead& record) {
  if (!fills(tile, record)) std::memset(record.counts(), 0, record.bytes(0));
  for_each_span<kProductVectors>(tile.columns, [&]<int N>(Block<N>, int column) {
    write_span<N>({state.data + column, state.pitch}, tile.key_dim, record, column);
  });
  set_count(record, 0);
}

}  // namespace gdn::cpu::GDN_ISA
