#include "api/presence.hpp"

#include "api/error.hpp"
#include "api/view.hpp"

namespace gdn {
namespace {

bool need(const char* name, const gdn_view& view, const char* why = "") {
  return is_present(view) || refuse(name, ": found no view, expected one", why);
}

bool forbid(const char* name, const gdn_view& view, const char* why) {
  return !is_present(view) || refuse(name, ": found a view, expected none", why);
}

bool check_against_plan(const Options& options, const gdn_call& call) {
  constexpr const char* kLogGate = ", since the plan's gate is log";
  constexpr const char* kNoNorm = ", since the plan has no gated_norm";
  constexpr const char* kNoConv = ", since the plan has no conv_width";
  if (options.gate == GDN_GATE_LOG &&
      !(forbid("A_log", call.A_log, kLogGate) && forbid("dt_bias", call.dt_bias, kLogGate))) {
    return false;
  }
  if (!options.gated_norm &&
      !(forbid("z", call.z, kNoNorm) && forbid("norm_weight", call.norm_weight, kNoNorm))) {
    return false;
  }
  if (options.conv_width > 0) return true;
  for (const Qkv qkv : {kQuery, kKey, kValue}) {
    const gdn_conv& conv = conv_of(call, qkv);
    const ConvNames& names = kConvNames[qkv];
    if (!(forbid(names.weight, conv.weight, kNoConv) && forbid(names.bias, conv.bias, kNoConv) &&
          forbid(names.history_in, conv.history_in, kNoConv) &&
          forbid(names.history_out, conv.history_out, kNoConv) &&
          forbid(names.snapshots, conv.snapshots, kNoConv) &&
          forbid(names.output, conv.output, kNoConv))) {
      return false;
    }
  }
  return true;
}

bool check_snapshots(const gdn_call& call) {
  if (is_present(call.snapshot_at)) {
    const bool histories = is_present(call.q_conv.snapshots) || is_present(call.k_conv.snapshots) ||
                           is_present(call.v_conv.snapshots);
    return histories || call.snapshot_at.shape[0] == 0 ||
           need("snapshots", call.snapshots, ", since there is a snapshot_at");
  }
  constexpr const char* kWhy = ", since there is no snapshot_at";
  return forbid("snapshots", call.snapshots, kWhy) &&
         forbid("snapshot_slots", call.snapshot_slots, kWhy) &&
         forbid(kConvNames[kQuery].snapshots, call.q_conv.snapshots, kWhy) &&
         forbid(kConvNames[kKey].snapshots, call.k_conv.snapshots, kWhy) &&
         forbid(kConvNames[kValue].snapshots, call.v_conv.snapshots, kWhy);
}

bool check_convolution(const gdn_call& call, bool alone) {
  for (const Qkv qkv : {kQuery, kKey, kValue}) {
    const gdn_conv& conv = conv_of(call, qkv);
    if (!need(kConvNames[qkv].weight, conv.weight, ", since the plan has a conv_width") ||
        (alone && !need(kConvNames[qkv].output, conv.output, " for gdn_convolve"))) {
      return false;
    }
  }
  return true;
}

bool check_norm(const gdn_call& call) {
  constexpr const char* kWhy = ", since the plan has gated_norm";
  return need("z", call.z, kWhy) && need("norm_weight", call.norm_weight, kWhy);
}

bool check_recurrence(const Options& options, const gdn_call& call) {
  const bool raw_gate = options.gate != GDN_GATE_LOG && is_present(call.g);
  return need("beta", call.beta) &&
         (!raw_gate || need("A_log", call.A_log, ", since the plan's gate is not log")) &&
         (options.conv_width == 0 || check_convolution(call, false)) &&
         (!options.gated_norm || check_norm(call));
}

bool is_pool(const gdn_view& in, const gdn_view& out) {
  return is_present(in) && is_same_view(in, out);
}

bool check_pooled_histories(const gdn_call& call, bool with_snapshots) {
  constexpr const char* kWhy = ", since each slot of the pool needs its history";
  for (const Qkv qkv : {kQuery, kKey, kValue}) {
    const gdn_conv& conv = conv_of(call, qkv);
    const ConvNames& names = kConvNames[qkv];
    if (!need(names.history_in, conv.history_in, kWhy) ||
        !need(names.history_out, conv.history_out, kWhy) ||
        (with_snapshots && !need(names.snapshots, conv.snapshots, kWhy))) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool check_pool(const Options& options, Operation operation, const gdn_call& call) {
  if (operation == Operation::kNormalize) return true;
  const bool states = operation != Operation::kConvolve && is_pool(call.state_in, call.state_out);
  const bool has_history = options.conv_width > 1;
  const bool histories = has_history && is_pool(call.v_conv.history_in, call.v_conv.history_out);
  if ((states || histories) && is_present(call.read_slots) != is_present(call.write_slots)) {
    return need("read_slots", call.read_slots, ", since the pool has write_slots") &&
           need("write_slots", call.write_slots, ", since the pool has read_slots");
  }
  if (!states || !has_history) return true;
  return check_pooled_histories(
      call, operation != Operation::kCommit && is_pool(call.state_in, call.snapshots));
}

bool check_presence(const Options& options, Operation operation, const gdn_call& call) {
  if (operation == Operation::kConvolve && options.conv_width == 0) {
    return refuse("plan: found conv_width 0, expected a convolution for gdn_convolve");
  }
  if (operation == Operation::kNormalize && !options.gated_norm) {
    return refuse("plan: found gated_norm false, expected true for gdn_normalize");
  }
  if (!check_against_plan(options, call)) return false;
  if (operation == Operation::kCommit) return true;
  if (operation == Operation::kNormalize) return check_norm(call) && need("o", call.o);
  return need("q", call.q) && need("k", call.k) && need("v", call.v) && check_snapshots(call) &&
         (operation == Operation::kConvolve ? check_convolution(call, true)
                                            : check_recurrence(options, call));
}

}  // namespace gdn
