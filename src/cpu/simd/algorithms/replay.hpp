// Takes a state along a path of tokens whose k, u and decay are known: a commit, or a tree's
// snapshot. It gives the bits that the recurrent algorithm gives, in one pass over the state.
#pragma once

#include "cpu/simd/algorithms/recurrent/sweeps.hpp"

namespace gdn::cpu::GDN_ISA {

// In passes over the state.
constexpr int64_t replay_work(int64_t tokens) { return (tokens + kChunkTokens - 1) / kChunkTokens; }

template <bool KeyMajor>
void replay_tile(Tile& tile, State from, State to, Prefetcher& prefetcher) {
  const int rows = KeyMajor ? tile.key_dim : tile.columns;
  const int floats = KeyMajor ? tile.columns : tile.key_dim;
  const int tokens = tile.tokens;
  for_each_span<8>(floats, [&]<int N>(Block<N>, int first) {
    PrefetchCursor ahead = prefetcher.cursor(rows * N, rows);
    for (int row = 0; row < rows; ++row) {
      Vec state[N];
      GDN_UNROLL
      for (int n = 0; n < N; ++n) {
        ahead.with_vector<N, kCacheLine / sizeof(Vec)>(n);
        state[n] = load(from.row(row) + first + n * kLanes);
      }
      for (int t = 0; t < tokens; ++t) {
        const float* decay = tile.decay[t];
        const float* key = tile.key(t);
        const float* u = tile.u[t];
        GDN_UNROLL
        for (int n = 0; n < N; ++n) {
          const int i = first + n * kLanes;
          state[n] =
              KeyMajor ? advance_element(state[n], splat(decay[row]), splat(key[row]), load(u + i))
                       : advance_element(state[n], load(decay + i), load(key + i), splat(u[row]));
        }
      }
      GDN_UNROLL
      for (int n = 0; n < N; ++n) store(to.row(row) + first + n * kLanes, state[n]);
    }
  });
}

// Lists `node` and its ancestors, oldest first. `tokens` offers parent(t).
template <class Tokens>
std::span<const int16_t> path_to(int64_t node, const Tokens& tokens,
                                 int16_t (&buffer)[GDN_MAX_DRAFTS]) {
  int16_t* const end = buffer + GDN_MAX_DRAFTS;
  int16_t* first = end;
  for (; node >= 0; node = tokens.parent(node)) *--first = static_cast<int16_t>(node);
  return {first, end};
}

// Fills the tile from the start of the path, and returns the rest. `tokens.fetch(node, t, tile)`
// puts a node's k, u and decay in row t.
template <class Tokens>
std::span<const int16_t> fetch_tile(std::span<const int16_t> path, const Tokens& tokens,
                                    Tile& tile) {
  tile.tokens = static_cast<int>(std::min<size_t>(kChunkTokens, path.size()));
  for (int t = 0; t < tile.tokens; ++t) tokens.fetch(path[t], t, tile);
  return path.subspan(tile.tokens);
}

// Returns where the result is: in `to`, or still in `from` if the path is empty.
template <class Tokens>
State replay(std::span<const int16_t> path, const Tokens& tokens, gdn_state_layout layout,
             State from, State to, IoBuffers& buffers) {
  Tile& tile = buffers.tile;
  while (!path.empty()) {
    path = fetch_tile(path, tokens, tile);
    if (layout == GDN_STATE_LAYOUT_KV) {
      replay_tile<true>(tile, from, to, buffers.prefetcher);
    } else {
      replay_tile<false>(tile, from, to, buffers.prefetcher);
    }
    from = to;
  }
  return from;
}

}  // namespace gdn::cpu::GDN_ISA
