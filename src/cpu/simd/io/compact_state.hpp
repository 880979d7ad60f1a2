// One head's state where it lies in a compact slot. By the chunk form, it is
//
//   diag(the decay of the whole log) base + sum over the log of (k, decayed since) u^T
#pragma once

#include "cpu/simd/io/compact_base.hpp"
#include "cpu/simd/vectors/product.hpp"

namespace gdn::cpu::GDN_ISA {

// Where a method takes `tokens`, so many of the tile's follow the log, with their k, u and decay.
class CompactState {
 public:
  CompactState(const CompactHead& record, IoBuffers& buffers)
      : record_(record),
        logged_(record.logged()),
        tile_(buffers.tile),
        buffers_(buffers.compact),
        prefetcher_(buffers.prefetcher) {
    buffers_.latest_logged = logged_;
  }

  [[nodiscard]] bool has_room(int64_t updates) const { return record_.holds(logged_ + updates); }

  void append(int tokens) {
    for (int t = 0; t < tokens; ++t, ++logged_) {
      if (!fills(tile_, record_)) fill_row(record_.key(logged_), record_.entry_words(), 0);
      copy_row(record_.key(logged_), tile_.key(t), tile_.key_dim);
      copy_row(record_.update(logged_), tile_.u[t], tile_.columns);
      copy_row(record_.decay(logged_), tile_.decay[t], record_.per_channel() ? tile_.key_dim : 1);
    }
    set_count(record_, logged_);
  }

  // results[r] = S^T rows[r], for an even number of rows.
  void read(ConstRows rows, int count, float (*results)[kPitch]) const {
    carry_keys(0);
    for (int r = 0; r < count; ++r) {
      prefetcher_.burst();
      multiply_rows(buffers_.probes[r], rows[r], buffers_.total_decay, tile_.key_dim);
      for (int s = 0; s < logged_; ++s) {
        buffers_.overlaps[r][s] = dot(rows[r], buffers_.carried[s], tile_.key_dim);
      }
    }
    pace(count);
    for_each_block<4, 2>(0, count, [&]<int Rows>(Block<Rows>, int first) {
      constexpr int kVectors = Rows == 2 ? kSweepVectors : kProductVectors;
      for_each_span<kVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
        read_span<Rows, N>(first, column, results[first]);
      });
    });
  }

  // The state in fp32.
  void expand(int tokens, Matrix to) const {
    prepare_expansion(tokens);
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      expand_span<N>(tokens, column, {to.data + column, to.pitch});
    });
  }

  // The same into a record that the tile fills, which may be this one. A span passes through
  // the first-level cache.
  void rewrite(int tokens, const CompactHead& to) const {
    prepare_expansion(tokens);
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      const Matrix panel = {buffers_.panel, N * kLanes};
      expand_span<N>(tokens, column, panel);
      write_span<N>(panel, tile_.key_dim, to, column);
    });
    set_count(to, 0);
  }

 private:
  static constexpr int kShortBurst = 8;

  // `work` is in multiply-adds on each element of the state.
  void pace(int work) const { prefetcher_.pace(work * tile_.key_dim * tile_.columns / kLanes); }

  // Decays each key to the end, newest first, and leaves the decay of the base.
  void carry_keys(int tokens) const {
    const int key_dim = tile_.key_dim;
    float* since = buffers_.total_decay;
    float scalar_since = 1;
    if (record_.per_channel()) fill_row(since, key_dim, 1);
    for (int s = logged_ + tokens - 1; s >= 0; --s) {
      const float* key = s < logged_ ? record_.key(s) : tile_.key(s - logged_);
      const float* decay = s < logged_ ? record_.decay(s) : tile_.decay[s - logged_];
      prefetcher_.burst<kShortBurst>();
      if (record_.per_channel()) {
        multiply_rows(buffers_.carried[s], key, since, key_dim);
        multiply_rows(since, since, decay, key_dim);
      } else {
        scale_row(buffers_.carried[s], key, scalar_since, key_dim);
        scalar_since *= *decay;
      }
    }
    if (!record_.per_channel()) fill_row(since, key_dim, scalar_since);
  }

  // A column's scale leaves the sum over the keys.
  template <int Rows, int N>
  [[gnu::noinline]] void read_span(int first, int column, float* results) const {
    const int key_dim = tile_.key_dim;
    BaseRows base(record_, column);
    const ConstRows probes = buffers_.probes + first;
    Vec sums[Rows][N] = {};
    const auto add = [&](int k, const auto& vector_at) GDN_INLINE_LAMBDA {
      Vec factors[Rows];
      GDN_UNROLL
      for (int r = 0; r < Rows; ++r) factors[r] = splat(probes[r][k]);
      GDN_UNROLL
      for (int n = 0; n < N; ++n) {
        const Vec state = vector_at(n);
        GDN_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][n] = fma(factors[r], state, sums[r][n]);
      }
    };
    const auto words = [&](int n) GDN_INLINE_LAMBDA { return load(base.at(n)); };

    constexpr int kLines = lines_of(N) + 1;  // a record is longer than its base
    const int turns = record_.is_int16() ? key_dim / 2 : key_dim;
    PrefetchCursor ahead = prefetcher_.cursor(Rows * N * key_dim, turns);
    if (record_.is_int16()) {
      for (int k = 0; k < key_dim; k += 2, base.advance()) {
        ahead.fetch<kLines>();
        add(k, [&](int n) GDN_INLINE_LAMBDA { return low_halves(words(n)); });
        add(k + 1, [&](int n) GDN_INLINE_LAMBDA { return high_halves(words(n)); });
      }
      GDN_UNROLL
      for (int i = 0; i < Rows * N; ++i) {
        Vec& sum = sums[i / N][i % N];
        sum = sum * kHighHalfUnit * load(record_.scales() + column + i % N * kLanes);
      }
    } else {
      for (int k = 0; k < key_dim; ++k, base.advance()) {
        ahead.fetch<kLines>();
        add(k, words);
      }
    }
    if (logged_ > 0) {
      accumulate<GDN_MAX_DEFERRED, 1>(sums, buffers_.overlaps[first], record_.update(0) + column,
                                      record_.entry_words(), logged_);
    }
    store_block(sums, results + column, kPitch);
  }

  // Lines the u of the log and of the tile up, so that one loop takes them all.
  void prepare_expansion(int tokens) const {
    carry_keys(tokens);
    // The rest of kHighHalfUnit goes with the scales, so that neither factor underflows early.
    if (record_.is_int16()) {
      scale_row(buffers_.total_decay, buffers_.total_decay, 0x1p-16F, tile_.key_dim);
    }
    for (int s = 0; s < logged_ + tokens; ++s) {
      copy_row(buffers_.updates[s], s < logged_ ? record_.update(s) : tile_.u[s - logged_],
               tile_.columns);
    }
    pace(logged_ + tokens);
  }

  // `to` starts at the span's first column.
  template <int N>
  [[gnu::noinline]] void expand_span(int tokens, int column, Matrix to) const {
    const CompactBuffers& buffers = buffers_;
    const int key_dim = tile_.key_dim;
    const int entries = logged_ + tokens;
    const bool int16 = record_.is_int16();
    const float* const scales = record_.scales() + column;
    BaseRows base(record_, column);
    PrefetchCursor ahead =
        prefetcher_.cursor(N * key_dim * entries, (key_dim + kProductRows - 1) / kProductRows);
    for_each_block<kProductRows, 2>(
        0, key_dim, [&]<int Rows>(Block<Rows>, int k) GDN_INLINE_LAMBDA {
          ahead.fetch<lines_of(Rows * N)>();
          const float* decay = buffers.total_decay + k;
          Vec sums[Rows][N];
          if (int16) {
            GDN_UNROLL
            for (int n = 0; n < N; ++n) {
              const Vec scale = load(scales + n * kLanes) * (1 / kFullScale);
              GDN_UNROLL
              for (int r = 0; r < Rows; r += 2) {
                const Vec words = load(base.at(n, r / 2));
                sums[r][n] = low_halves(words) * decay[r] * scale;
                sums[r + 1][n] = high_halves(words) * decay[r + 1] * scale;
              }
            }
          } else {
            GDN_UNROLL
            for (int i = 0; i < Rows * N; ++i) {
              sums[i / N][i % N] = load(base.at(i % N, i / N)) * decay[i / N];
            }
          }
          base.advance(int16 ? Rows / 2 : Rows);
          if (entries > 0) {
            accumulate<1, kPitch>(sums, buffers.carried[0] + k, buffers.updates[0] + column, kPitch,
                                  entries);
          }
          store_block(sums, to.row(k), to.pitch);
        });
  }

  // While a loop reads so many vectors of this base, it fetches as much of the next record.
  static constexpr int lines_of(int vectors) {
    return (vectors * int{sizeof(Vec)} + kCacheLine - 1) / kCacheLine;
  }

  CompactHead record_;
  int logged_;
  Tile& tile_;
  CompactBuffers& buffers_;
  Prefetcher& prefetcher_;
};

}  // namespace gdn::cpu::GDN_ISA
