// What an algorithm is asked to do with the tile. An algorithm is a class with
//
//   Scratch                  its working memory, from (arena, options)
//   layout(options)          that of the states it works on
//   kReadsDecayRows          whether a scalar gate has to be repeated for every key channel
//   work(tokens, updates)    for Job::begin_arithmetic
//   prepare_keys()           once a tile's q and k are in, for all the task's heads
//   advance(step)            computes the tile's u, o and snapshots, and returns where the state is
#pragma once

#include "cpu/simd/task/job.hpp"

namespace gdn::cpu::GDN_ISA {

struct Step {
  int head;
  int64_t first;        // the tile's first token
  Snapshots snapshots;  // those within the tile
  State from;
  State work;  // free to use; it may be `from` or `to`
  State to;
  bool updates;  // whether anyone needs the state after the tile
};

// Makes a token's u and o of what its k and q read from the decayed state. `own` is its q . k.
template <int N>
GDN_INLINE void finish_token(int t, const Vec (&recalled)[N], const Vec (&output)[N], float own,
                             int column, Tile& tile) {
  const Vec beta = splat(tile.beta[t]);
  const float* value = tile.value.row(t) + column;
  float* result = tile.output.row(t) + column;
  GDN_UNROLL
  for (int n = 0; n < N; ++n) {
    const Vec u = beta * (load(value + n * kLanes) - recalled[n]);
    store(tile.u[t] + column + n * kLanes, u);
    store(result + n * kLanes, fma(splat(own), u, output[n]));
  }
}

}  // namespace gdn::cpu::GDN_ISA
