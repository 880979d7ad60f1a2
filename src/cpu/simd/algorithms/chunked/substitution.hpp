// The forward substitution of the chunk form, in fp32, for one span of N vectors of columns.
// Chains and trees differ only in which tokens they couple.
#pragma once

#include "cpu/simd/algorithms/step.hpp"

namespace gdn::cpu::GDN_ISA {

// What a token's u and o take from an earlier token's u: its k and q times that token's decayed k.
struct Coupling {
  float key, query;
};

// What a token takes from the tokens before it. couplings[i] belongs to u(i) for i < count, and
// couplings[count] to the token itself.
template <class U>
struct Earlier {
  const Coupling* couplings;
  int count;
  U u;
};

// One row of the forward substitution. It turns what the token's k and q read from the incoming
// state into its u and o.
template <int N, class U>
GDN_INLINE void solve(int t, Vec (&recalled)[N], Vec (&output)[N], const Earlier<U>& earlier,
                      int column, Tile& tile) {
  for (int i = 0; i < earlier.count; ++i) {
    const float* u = earlier.u(i) + column;
    const Vec key = splat(earlier.couplings[i].key);
    const Vec query = splat(earlier.couplings[i].query);
    GDN_UNROLL
    for (int n = 0; n < N; ++n) {
      recalled[n] = fma(key, load(u + n * kLanes), recalled[n]);
      output[n] = fma(query, load(u + n * kLanes), output[n]);
    }
  }
  finish_token(t, recalled, output, earlier.couplings[earlier.count].query, column, tile);
}

}  // namespace gdn::cpu::GDN_ISA
