// The serial chain of the scan. A warp keeps 16 value columns of a head's fp32 state in its
// accumulators from the first chunk to the last.
#pragma once

#include "gpu/chunked/compact_tiles.hpp"
#include "gpu/chunked/output_warp.hpp"

namespace gdn::gpu::GDN_PLATFORM {

template <class Arch, int kKeyTiles, int kKeyParts, int kParts>
class Scanner {
 public:
  using Warp = ScanWarp<Arch, kKeyTiles, kKeyParts, kParts>;
  static constexpr bool kMayHandOver = Arch::kOutputWarps && kKeyTiles * kTile == kMaxChunkedKeyDim;

  GDN_DEVICE explicit Scanner(const Warp& warp)
      : warp_(warp), block_(warp.block), args_(warp.block.args), tiles_(warp.tiles) {}

  GDN_DEVICE void run() {
    const bool summarises = args_.columns > args_.options.value_dim;
    state_ = summarises ? zeros_and_identity() : load_state(block_.task.from);
    int index = 0;
    GDN_NO_UNROLL
    for (int chunk = 0; chunk < block_.chunks(); ++chunk, index = block_.next_stage(index)) {
      if (args_.shape.ahead == 0) barrier();  // the movers need the only stage first
      barrier();
      warp_.stage = block_.stage(index);
      scan(chunk);
    }
    barrier();
    store_state(args_.state_out, block_.task.to);
    if (hands_over()) barrier();
  }

 private:
  using Sums = typename Warp::Sums;
  using Left = typename Warp::Left;
  using Tokens = typename Warp::Tokens;
  using State = Array<Sums, kKeyTiles>;  // values x keys
  using Weighted = Array<Left, kChunkTiles>;

  [[nodiscard]] GDN_DEVICE bool hands_over() const { return kMayHandOver && args_.shape.lag > 0; }

  // head_record.hpp has the formulas.
  GDN_DEVICE void scan(int chunk) {
    const bool makes_outputs = args_.o && !hands_over();
    Tokens recalled = {};
    Tokens outputs = {};
    if (makes_outputs) {
      read_state(recalled,
                 [&](int j, const Left& state) { warp_.add_reading(outputs, state, j, kQueries); });
    } else if (hands_over()) {
      read_state(recalled, [&](int j, const Left& state) { hand_over(chunk, j, state); });
    } else {
      read_state(recalled, [](int, const Left&) {});
    }
    Tokens updates = {};
    solve(updates, residuals(recalled));
    if (args_.journal) journal(chunk, warp_.with_nan_where_spoilt(updates));
    const uint32_t snapshots = args_.snapshots ? warp_uniform(factors().snapshot_tokens) : 0;
    const int last = warp_uniform(block_.length(chunk) - 1);
    take_inner_snapshots(snapshots & ~(1U << last), updates);
    state_ = advanced<kKeyTiles>(0, weigh(updates, factors().end, last), factors().end,
                                 [&](int offset) { return staged_keys(offset); });
    const auto update_tile = [&](int s) { return tiles_.template as_left<kParts>(updates[s]); };
    if (makes_outputs) {
      warp_.stage_outputs(outputs, update_tile);
    } else if (hands_over()) {
      GDN_UNROLL
      for (int s = 0; s < kChunkTiles; ++s)
        hand_over(chunk, Handover<Arch, kKeyTiles, kParts>::kFirstUpdate + s, update_tile(s));
    }
    if (snapshots >> last != 0) take_last_snapshots(last);
  }

  // S0^T k_t. `also(j, operand)` gets each tile of the state.
  template <class Also>
  GDN_DEVICE void read_state(Tokens& by_keys, Also also) const {
    GDN_UNROLL
    for (int j = 0; j < kKeyTiles; ++j) {
      const Left state = tiles_.template as_left<kParts>(state_[j]);
      warp_.add_reading(by_keys, state, j, kReadKeys);
      also(j, state);
    }
  }

  GDN_DEVICE void hand_over(int chunk, int tile, const Left& operand) const {
    if constexpr (kMayHandOver) {
      const Handover<Arch, kKeyTiles, kParts> handover(block_, warp_.column, tiles_.lane, chunk);
      handover.put(tile, operand);
      if (tile == handover.kFirstUpdate && tiles_.lane == 0) handover.spoilt() = warp_.spoilt;
    }
  }

  [[nodiscard]] GDN_DEVICE Tokens residuals(Tokens recalled) const {
    Tokens weights;
    GDN_UNROLL
    for (int t = 0; t < kChunkTiles; ++t) {
      weights[t] = tiles_.repeat_row(factors().key_weight + t * kTile);
    }
    warp_.for_each_token([&](int t, int i, Position at) {
      recalled[t][i] = fma(-weights[t][i], recalled[t][i], warp_.staged_value(at));
    });
    return recalled;
  }

  // The updates come out finite. Tokens for which that is not true, and their descendants, are
  // noted as spoilt, so that they cannot reach any other through the zeros of a triangle.
  GDN_DEVICE void solve(Tokens& updates, Tokens residuals) {
    uint32_t origins = clear_non_finite(residuals);
    warp_.add_triangle(
        updates, [&](int s) { return tiles_.template as_left<kParts>(residuals[s]); },
        warp_.format().ut_transform(warp_.head_record()));
    origins |= clear_non_finite(updates);
    warp_.spoilt = 0;
    if (!warp_any(origins != 0)) return;
    GDN_NO_UNROLL
    for (int t = 0; t < kChunk; ++t) {
      warp_.spoilt |= warp_any((factors().lineage[t] & origins) != 0) ? 1U << t : 0;
    }
  }

  // Returns a bit for each token in which this lane found any. Usually one sum shows that it has
  // none.
  GDN_DEVICE uint32_t clear_non_finite(Tokens& x) const {
    float squares = 0;
    warp_.for_each_token([&](int t, int i, Position) { squares = fma(x[t][i], x[t][i], squares); });
    if (is_finite_in_bf16(squares)) return 0;
    uint32_t tokens = 0;
    warp_.for_each_token([&](int t, int i, Position) {
      const bool finite = is_finite_in_bf16(x[t][i]);
      tokens |= finite ? 0 : 1U << warp_.token_step(t, i);
      x[t][i] = finite ? x[t][i] : 0;
    });
    return tokens << warp_.first_token();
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
      weighted[0][0][i] |= has_bit(warp_.spoilt, token) ? kNanPair : 0;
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
    const uint16_t* keys = warp_.format().matrix(warp_.stage, kWriteKeys);
    return tiles_.template load_right_transposed<kKeyParts>(keys + offset);
  }

  // Calls body(slot) for the snapshots in the list that starts with number m.
  template <class Body>
  GDN_DEVICE void for_each_slot(int32_t m, Body body) const {
    GDN_NO_UNROLL
    while (m >= 0) {
      const int64_t slot = args_.snapshot_slots ? args_.snapshot_slots.index(m) : m;
      m = as_global(args_.next_snapshot)[m];
      body(slot);
    }
  }

  // Such a snapshot is one more product from the same updates, so it changes no other result.
  GDN_DEVICE void take_inner_snapshots(uint32_t tokens, const Tokens& updates) const {
    GDN_NO_UNROLL
    for (; tokens != 0; tokens &= tokens - 1) {
      const int token = lowest_bit(tokens);
      const int32_t first = warp_uniform(factors().first_snapshot[token]);
      Target* target = in_global_memory(args_.store.snapshot_record(first, block_.head));
      for_each_slot(first, [&](int64_t slot) { take_snapshot(updates, target, token, slot); });
    }
  }

  // The usual checkpoint ends a chunk, and is the state itself.
  GDN_DEVICE void take_last_snapshots(int token) const {
    for_each_slot(warp_uniform(factors().first_snapshot[token]),
                  [&](int64_t slot) { store_state(args_.snapshots, {slot}); });
  }

  // A few tiles at a time, since not every GPU has the registers for a second state.
  GDN_DEVICE void take_snapshot(const Tokens& updates, Target* target, int token,
                                int64_t slot) const {
    constexpr int kAtOnce = 2;
    const Weighted weighted = weigh(updates, *target, token);
    const auto write_keys = [&](int offset) {
      if (!warp_.format().per_channel) return staged_keys(offset);
      auto keys = tiles_.template gather_right_transposed<kKeyParts>(keys_after(target) + offset);
      keys[0][0] =
          opaque(static_cast<int>(keys[0][0]));  // or both kinds of load become one slow kind
      return keys;
    };
    const bool compact = args_.snapshots.is_compact();
    CompactTiles<Arch> base = compact_tiles(args_.snapshots, slot);
    // An int16 slot takes two passes, since its scales come first.
    GDN_NO_UNROLL
    for (bool measures = base.needs_scales();; measures = false) {
      const int zero = opaque(0);  // or the tiles are kept from one pass to the next
      GDN_UNROLL
      for (int first = 0; first < kKeyTiles; first += kAtOnce) {
        const auto tiles = advanced<kAtOnce>(first, weighted, target[zero],
                                             [&](int offset) { return write_keys(offset + zero); });
        if (measures) {
          base.cover(tiles);
        } else if (compact) {
          base.store(first, tiles);
        } else {
          store_tiles(state_plane(args_.snapshots, {slot}).from({0, first * kTile}), tiles);
        }
      }
      if (!measures) break;
      base.settle();
    }
    if (compact) base.finish();
  }

  GDN_DEVICE void store_state(const Tensor& buffer, StateSlot where) const {
    if (!is_compact(buffer, where)) return store_tiles(state_plane(buffer, where), state_);
    CompactTiles<Arch> base = compact_tiles(buffer, where.slot);
    if (base.needs_scales()) {
      base.cover(state_);
      base.settle();
    }
    base.store(0, state_);
    base.finish();
  }

  GDN_DEVICE void journal(int chunk, const Tokens& updates) const {
    float* first = args_.journal.update(block_.head, block_.task.start + int64_t{chunk} * kChunk);
    store_tiles(dense_plane(first, block_.length(chunk), args_.options.value_dim).transposed(),
                updates);
  }

  // Where a lane's n-th sum lies in a row of tiles, from its first one.
  struct SumStep {
    GDN_DEVICE Position operator()(int n) const {
      const Position at = Arch::sum_at(0, n % Arch::kSums);
      return {at.row, n / Arch::kSums * kTile + at.column};
    }
  };

  [[nodiscard]] GDN_DEVICE Position first_sum() const {
    return {block_.first_value + warp_.column + tiles_.sum_at(0).row, tiles_.sum_at(0).column};
  }

  [[nodiscard]] GDN_DEVICE Plane state_plane(const Tensor& buffer, StateSlot where) const {
    return slot_plane(where.kept ? args_.kept : buffer, where.slot, block_.head,
                      args_.options.key_dim, args_.columns)
        .transposed();
  }

  [[nodiscard]] GDN_DEVICE static bool is_compact(const Tensor& buffer, StateSlot where) {
    return buffer.is_compact() && !where.kept && where.slot >= 0;
  }

  [[nodiscard]] GDN_DEVICE CompactTiles<Arch> compact_tiles(const Tensor& buffer,
                                                            int64_t slot) const {
    return {{buffer, slot, block_.head, args_.options.key_dim, args_.options.value_dim},
            first_sum()};
  }

  [[nodiscard]] GDN_DEVICE State zeros_and_identity() const {
    const int diagonal =
        opaque(first_sum().row - round_up(args_.options.value_dim, kTile) - first_sum().column);
    State state;
    GDN_UNROLL
    for (int n = 0; n < kKeyTiles * Arch::kSums; ++n) {
      const Position at = SumStep{}(n);
      state[n / Arch::kSums][n % Arch::kSums] = at.column - at.row == diagonal ? 1 : 0;
    }
    return state;
  }

  [[nodiscard]] GDN_DEVICE State load_state(StateSlot where) const {
    constexpr int kCount = kKeyTiles * Arch::kSums;
    if (!is_compact(args_.state_in, where)) {
      return same_bits<State>(
          load_runs<kCount, 1>(state_plane(args_.state_in, where), first_sum(), SumStep{}));
    }
    return compact_tiles(args_.state_in, where.slot).template load<kKeyTiles>();
  }

  // The plane has values along its rows.
  template <int kCount>
  GDN_DEVICE void store_tiles(const Plane& plane, const Array<Sums, kCount>& row) const {
    store_runs(plane, first_sum(), SumStep{}, same_bits<Runs<kCount * Arch::kSums, 1>>(row));
  }

  [[nodiscard]] GDN_DEVICE const Factors& factors() const { return warp_.factors(); }

  Warp warp_;
  const ScanBlock& block_;
  const ScanArguments& args_;
  Tiles<Arch> tiles_;
  State state_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
