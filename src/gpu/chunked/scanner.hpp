// A warp of the scan that multiplies. It keeps 16 value columns of a head's fp32 state in its
// accumulators from the first chunk to the last.
//
// Every matrix is held transposed, with values along the rows. Each product's result is then the
// left operand of the next one without leaving the registers, and only right operands are loaded.
#pragma once

#include "gpu/chunked/stages.hpp"
#include "gpu/chunked/tiles.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// The template's arguments are the fields of the ChunkFormat.
template <class Arch, int kKeyTiles, int kKeyParts, int kParts>
class Scanner {
 public:
  GDN_DEVICE Scanner(const ScanBlock& block, int warp, int lane)
      : block_(block), job_(block.job), tiles_{lane}, column_(warp * kTile) {}

  GDN_DEVICE void run() {
    const Sequence& sequence = block_.task.sequence;
    state_ = load_state(state_plane(job_.problem.state_in, sequence.read_slot));
    int index = 0;
    GDN_NO_UNROLL
    for (int64_t chunk = 0; chunk < block_.chunks(); ++chunk, index = block_.next_stage(index)) {
      if (job_.scan_stages == 1) barrier();  // the movers need the only stage first
      barrier();
      stage_ = block_.stage(index);
      scan(chunk);
    }
    barrier();
    store_tiles(state_plane(job_.problem.state_out, sequence.write_slot), state_);
  }

 private:
  using Sums = typename Tiles<Arch>::Sums;
  using Left = typename Tiles<Arch>::template Operand<kParts>;
  using State = Array<Sums, kKeyTiles>;     // values x keys
  using Tokens = Array<Sums, kChunkTiles>;  // values x tokens
  using Weighted = Array<Left, kChunkTiles>;

  // head_record.hpp has the formulas.
  GDN_DEVICE void scan(int64_t chunk) {
    Tokens recalled = {};
    Tokens outputs = {};
    read_state(recalled, outputs);
    Tokens updates = {};
    solve(updates, residuals(recalled));
    if (job_.writes_journal()) journal(chunk, with_nan_where_spoilt(updates));
    const uint32_t snapshots = warp_uniform(factors().snapshot_tokens);
    const int last = warp_uniform(block_.length(chunk) - 1);
    take_inner_snapshots(snapshots & ~(1U << last), updates);
    state_ = advanced<kKeyTiles>(0, weigh(updates, factors().end, last), factors().end,
                                 [&](int offset) { return staged_keys(offset); });
    GDN_UNROLL
    for (int t = 0; t < kChunkTiles; ++t) {
      outputs[t] = tiles_.scale_columns(outputs[t], factors().query_weight + t * kTile);
    }
    add_triangle(outputs, updates, format().attention(head_record()));
    outputs = with_nan_where_spoilt(outputs);
    for_each_token([&](int t, int i, Position at) { staged_value(at) = outputs[t][i]; });
    if (snapshots >> last != 0) take_last_snapshots(last);
  }

  // S0^T k_t and S0^T q_t
  GDN_DEVICE void read_state(Tokens& by_keys, Tokens& by_queries) const {
    const uint16_t* keys = format().matrix(stage_, kReadKeys);
    const uint16_t* queries = format().matrix(stage_, kQueries);
    GDN_UNROLL
    for (int j = 0; j < kKeyTiles; ++j) {
      const Left state = tiles_.template as_left<kParts>(state_[j]);
      GDN_UNROLL
      for (int t = 0; t < kChunkTiles; ++t) {
        const int at = key_tile_offset(t, j, kKeyTiles, kKeyParts);
        tiles_.multiply_add(by_keys[t], state, tiles_.template load_right<kKeyParts>(keys + at));
        tiles_.multiply_add(by_queries[t], state,
                            tiles_.template load_right<kKeyParts>(queries + at));
      }
    }
  }

  [[nodiscard]] GDN_DEVICE Tokens residuals(Tokens recalled) const {
    Tokens weights;
    GDN_UNROLL
    for (int t = 0; t < kChunkTiles; ++t) {
      weights[t] = tiles_.repeat_row(factors().key_weight + t * kTile);
    }
    for_each_token([&](int t, int i, Position at) {
      recalled[t][i] = fma(-weights[t][i], recalled[t][i], staged_value(at));
    });
    return recalled;
  }

  // The updates come out finite. Tokens for which that is not true, and their descendants, are
  // noted as spoilt, so that they cannot reach any other through the zeros of a triangle.
  GDN_DEVICE void solve(Tokens& updates, Tokens residuals) {
    uint32_t origins = clear_non_finite(residuals);
    add_triangle(updates, residuals, format().ut_transform(head_record()));
    origins |= clear_non_finite(updates);
    spoilt_ = 0;
    if (!warp_any(origins != 0)) return;
    GDN_NO_UNROLL
    for (int t = 0; t < kChunk; ++t) {
      spoilt_ |= warp_any((factors().lineage[t] & origins) != 0) ? 1U << t : 0;
    }
  }

  // Returns a bit for each token in which this lane found any. Usually one sum shows that it has
  // none.
  GDN_DEVICE uint32_t clear_non_finite(Tokens& x) const {
    float squares = 0;
    for_each_token([&](int t, int i, Position) { squares = fma(x[t][i], x[t][i], squares); });
    if (is_finite_in_bf16(squares)) return 0;
    uint32_t tokens = 0;
    for_each_token([&](int t, int i, Position) {
      const bool finite = is_finite_in_bf16(x[t][i]);
      tokens |= finite ? 0 : 1U << token_step(t, i);
      x[t][i] = finite ? x[t][i] : 0;
    });
    return tokens << first_token();
  }

  [[nodiscard]] GDN_DEVICE Tokens with_nan_where_spoilt(Tokens x) const {
    if (spoilt_ == 0) return x;
    const uint32_t tokens = spoilt_ >> first_token();
    for_each_token([&](int t, int i, Position) {
      x[t][i] = has_bit(tokens, token_step(t, i)) ? not_a_number() : x[t][i];
    });
    return x;
  }

  // A sum's token is the lane's first one plus a constant, which needs no register.
  [[nodiscard]] GDN_DEVICE int first_token() const {
    return Arch::sum_at(opaque(tiles_.lane), 0).column;
  }
  GDN_DEVICE static int token_step(int tile, int i) {
    return tile * kTile + Arch::sum_at(0, i).column;
  }

  // sums_t += sum over s <= t of triangle[t][s] x_s
  GDN_DEVICE void add_triangle(Tokens& sums, const Tokens& x, const uint16_t* triangle) const {
    GDN_UNROLL
    for (int s = 0; s < kChunkTiles; ++s) {
      const Left left = tiles_.template as_left<kParts>(x[s]);
      GDN_UNROLL
      for (int t = s; t < kChunkTiles; ++t) {
        const uint16_t* tile = triangle + triangle_offset(t, s, kParts);
        tiles_.multiply_add(sums[t], left, tiles_.template load_right<kParts>(tile));
      }
    }
  }

  // For the state after `token`. One tile of NaN makes all of that state NaN.
  [[nodiscard]] GDN_DEVICE Weighted weigh(const Tokens& updates, const Target& target,
                                          int token) const {
    Weighted weighted;
    GDN_UNROLL
    for (int s = 0; s < kChunkTiles; ++s) {
      const Sums sums = tiles_.scale_columns(updates[s], target.weight + s * kTile);
      weighted[s] = tiles_.template as_left<kParts>(sums);
    }
    GDN_UNROLL
    for (int i = 0; i < Arch::kWords; ++i) {
      weighted[0][0][i] |= has_bit(spoilt_, token) ? kNanPair : 0;
    }
    return weighted;
  }

  // kCount tiles of the state after the target's token, from tile `first`. `write_keys` loads the
  // tile at an offset, transposed.
  template <int kCount, class LoadKeys>
  [[nodiscard]] GDN_DEVICE Array<Sums, kCount> advanced(int first, const Weighted& updates,
                                                        const Target& target,
                                                        LoadKeys write_keys) const {
    Array<Sums, kCount> next;
    GDN_UNROLL
    for (int j = 0; j < kCount; ++j) {
      next[j] = tiles_.scale_columns(state_[first + j], target.decay + (first + j) * kTile);
    }
    GDN_UNROLL
    for (int s = 0; s < kChunkTiles; ++s) {
      GDN_UNROLL
      for (int j = 0; j < kCount; ++j) {
        tiles_.multiply_add(next[j], updates[s],
                            write_keys(key_tile_offset(s, first + j, kKeyTiles, kKeyParts)));
      }
    }
    return next;
  }

  [[nodiscard]] GDN_DEVICE auto staged_keys(int offset) const {
    const uint16_t* keys = format().matrix(stage_, kWriteKeys);
    return tiles_.template load_right_transposed<kKeyParts>(keys + offset);
  }

  // Calls body(slot) for the snapshots in the list that starts with number m.
  template <class Body>
  GDN_DEVICE void for_each_slot(int32_t m, Body body) const {
    GDN_NO_UNROLL
    while (m >= 0) {
      const int64_t slot = job_.problem.snapshot_slot(m);
      m = job_.schedule.next_snapshot[m];
      body(slot);
    }
  }

  // Such a snapshot is one more product from the same updates, so it changes no other result.
  GDN_DEVICE void take_inner_snapshots(uint32_t tokens, const Tokens& updates) const {
    GDN_NO_UNROLL
    for (; tokens != 0; tokens &= tokens - 1) {
      const int token = lowest_bit(tokens);
      const int32_t first = warp_uniform(factors().first_snapshot[token]);
      Target* record = job_.store.snapshot_record(first, block_.head);
      for_each_slot(first, [&](int64_t slot) { take_snapshot(updates, record, token, slot); });
    }
  }

  // The usual checkpoint ends a chunk, and is the state itself.
  GDN_DEVICE void take_last_snapshots(int token) const {
    for_each_slot(warp_uniform(factors().first_snapshot[token]), [&](int64_t slot) {
      store_tiles(state_plane(job_.problem.snapshots, slot), state_);
    });
  }

  // A few tiles at a time, since not every GPU has the registers for a second state.
  GDN_DEVICE void take_snapshot(const Tokens& updates, Target* record, int token,
                                int64_t slot) const {
    constexpr int kSlab = 2;
    const Weighted weighted = weigh(updates, *record, token);
    const auto write_keys = [&](int offset) {
      return format().per_channel
                 ? tiles_.template gather_right_transposed<kKeyParts>(keys_after(record) + offset)
                 : staged_keys(offset);
    };
    const Plane snapshot = state_plane(job_.problem.snapshots, slot);
    GDN_UNROLL
    for (int first = 0; first < kKeyTiles; first += kSlab) {
      store_tiles(snapshot.from({0, first * kTile}),
                  advanced<kSlab>(first, weighted, *record, write_keys));
    }
  }

  GDN_DEVICE void journal(int64_t chunk, const Tokens& updates) const {
    const Plane rows =
        dense_plane(job_.new_journal().update(block_.head, block_.first_token(chunk)),
                    block_.length(chunk), job_.problem.options.value_dim);
    store_tiles(rows.transposed(), updates);
  }

  // Calls body(tile, sum, place) with the value counted in the block and the token in the chunk.
  template <class Body>
  GDN_DEVICE void for_each_token(Body body) const {
    GDN_UNROLL
    for (int t = 0; t < kChunkTiles; ++t) {
      GDN_UNROLL
      for (int i = 0; i < Arch::kSums; ++i) {
        const Position at = tiles_.sum_at(i);
        body(t, i, Position{column_ + at.row, t * kTile + at.column});
      }
    }
  }

  [[nodiscard]] GDN_DEVICE float& staged_value(Position at) const {
    return *block_.value(stage_, at.column, at.row);
  }

  // Where a lane's n-th sum lies in a row of tiles, from its first one.
  struct SumStep {
    GDN_DEVICE Position operator()(int n) const {
      const Position at = Arch::sum_at(0, n % Arch::kSums);
      return {at.row, n / Arch::kSums * kTile + at.column};
    }
  };

  [[nodiscard]] GDN_DEVICE Position first_sum() const {
    return {block_.first_value + column_ + tiles_.sum_at(0).row, tiles_.sum_at(0).column};
  }

  [[nodiscard]] GDN_DEVICE Plane state_plane(const Tensor& buffer, int64_t slot) const {
    const Options& options = job_.problem.options;
    return slot_plane(buffer, slot, block_.head, options.key_dim, options.value_dim).transposed();
  }

  // Both take a plane with values along its rows.

  [[nodiscard]] GDN_DEVICE State load_state(const Plane& plane) const {
    return same_bits<State>(load_runs<kKeyTiles * Arch::kSums, 1>(plane, first_sum(), SumStep{}));
  }

  template <int kCount>
  GDN_DEVICE void store_tiles(const Plane& plane, const Array<Sums, kCount>& row) const {
    store_runs(plane, first_sum(), SumStep{}, same_bits<Runs<kCount * Arch::kSums, 1>>(row));
  }

  // With constants where possible, so that offsets in the stage become immediates.
  [[nodiscard]] GDN_DEVICE ChunkFormat format() const {
    return {kKeyTiles, kKeyParts, kParts, kKeyParts == kParts && job_.store.format.per_channel};
  }
  [[nodiscard]] GDN_DEVICE std::byte* head_record() const {
    return stage_ + block_.layout.head_record;
  }
  [[nodiscard]] GDN_DEVICE const Factors& factors() const {
    return *reinterpret_cast<const Factors*>(head_record());
  }

  const ScanBlock& block_;
  const Job& job_;
  Tiles<Arch> tiles_;
  int column_;  // of the warp's values among the block's
  std::byte* stage_ = nullptr;
  uint32_t spoilt_ = 0;  // a bit for each token of the chunk whose results are not finite
  State state_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
