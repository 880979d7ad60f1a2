// Which views an operation needs, and which contradict the plan. Any other view that the operation
// does not use is ignored, so that one struct can serve several operations.
#pragma once

#include "core/problem.hpp"

namespace gdn {

struct ConvNames {
  const char *weight, *bias, *history_in, *history_out, *snapshots, *output;
};

inline constexpr ConvNames kConvNames[kQkvCount] = {
    {"q_conv.weight", "q_conv.bias", "q_conv.history_in", "q_conv.history_out", "q_conv.snapshots",
     "q_conv.output"},
    {"k_conv.weight", "k_conv.bias", "k_conv.history_in", "k_conv.history_out", "k_conv.snapshots",
     "k_conv.output"},
    {"v_conv.weight", "v_conv.bias", "v_conv.history_in", "v_conv.history_out", "v_conv.snapshots",
     "v_conv.output"},
};

inline const gdn_conv& conv_of(const gdn_call& call, Qkv qkv) {
  if (qkv == kQuery) return call.q_conv;
  return qkv == kKey ? call.k_conv : call.v_conv;
}

[[nodiscard]] bool check_presence(const Options& options, Operation operation,
                                  const gdn_call& call);

// In a pool, a view that is left out would silently spoil a slot. The views have been checked.
[[nodiscard]] bool check_pool(const Options& options, Operation operation, const gdn_call& call);

}  // namespace gdn
