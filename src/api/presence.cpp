#include "api/presence.hpp"

#include "api/error.hpp"

namespace gdn {
namespace {

struct FeatureText {
  Feature feature;
  const char *if_present, *if_missing;
  const char* plan_without = "";
};

constexpr FeatureText kFeatureTexts[] = {
    {kRawGate, ", since the plan's gate is not log", ", since the plan's gate is log"},
    {kConvolution, ", since the plan has a conv_width", ", since the plan has no conv_width",
     "conv_width 0, expected a convolution"},
    {kGatedNorm, ", since the plan has gated_norm", ", since the plan has no gated_norm",
     "gated_norm false, expected true"},
    {kSnapshots, ", since there is a snapshot_at", ", since there is no snapshot_at"},
};

const FeatureText& first_of(uint32_t features) {
  const FeatureText* text = kFeatureTexts;
  while ((features & text->feature) == 0) ++text;
  return *text;
}

bool uses(const Operation& operation, const Operand* operand) {
  return operation.is_in(operand->used_by);
}

constexpr const Operand* kSnapshotAt = find_operand("snapshot_at");
constexpr const Operand* kStateIn = find_operand("state_in");
constexpr const Operand* kHistoryIn = find_operand("history_in");

// An operation that takes no snapshots has no quarrel with their views.
uint32_t features_of(const Options& options, const Operation& operation, const gdn_call& call) {
  uint32_t features = 0;
  if (options.gate != GDN_GATE_LOG) features |= kRawGate;
  if (options.conv_width > 0) features |= kConvolution;
  if (options.gated_norm) features |= kGatedNorm;
  if (is_present(call.snapshot_at) || !uses(operation, kSnapshotAt)) features |= kSnapshots;
  return features;
}

bool need(const char* name, const gdn_view& view, const char* why) {
  return is_present(view) || refuse(name, ": found no view, expected one", why);
}

bool check_snapshot_buffers(const Operation& operation, const gdn_call& call) {
  if (!is_present(call.snapshot_at) || call.snapshot_at.shape[0] == 0) return true;
  for (const Operand& operand : kOperands) {
    if (operand.role == Role::kSnapshotSlots && is_present(operand.view(call))) return true;
  }
  const char* name = operation.id == GDN_OPERATION_CONVOLVE ? "v_conv.snapshots" : "snapshots";
  return need(name, {}, first_of(kSnapshots).if_present);
}

bool is_pool(const gdn_view& in, const gdn_view& out) {
  return is_present(in) && is_same_view(in, out);
}

bool check_pooled_histories(const gdn_call& call, bool with_snapshots) {
  for (const Operand& operand : kOperands) {
    const bool wanted = operand.is_fused() && operand.has_slots() &&
                        (with_snapshots || operand.role != Role::kSnapshotSlots);
    if (wanted && !need(operand.name, operand.view(call),
                        ", since each slot of the pool needs its history")) {
      return false;
    }
  }
  return true;
}

bool check_differentiable(const Options& options, const gdn_call& call) {
  if (options.conv_width > 0 || options.gated_norm) {
    return refuse("plan: found ", options.gated_norm ? "gated_norm" : "a conv_width",
                  ", expected the recurrence alone for gdn_backward");
  }
  if (is_present(call.parent_ids)) {
    return refuse("parent_ids: found a view, expected none, since a tree has no gradient");
  }
  if (is_present(call.snapshot_at)) {
    return refuse("snapshot_at: found a view, expected none, since snapshots have no gradient");
  }
  const bool gate = is_present(call.d_g) || is_present(call.d_A_log) || is_present(call.d_dt_bias);
  return !gate || need("g", call.g, ", since a gradient of the gate is asked for");
}

}  // namespace

bool check_pool(const Options& options, const Operation& operation, const gdn_call& call) {
  const bool has_history = options.conv_width > 1 && uses(operation, kHistoryIn);
  const bool states = uses(operation, kStateIn) && is_pool(call.state_in, call.state_out);
  const bool histories = has_history && is_pool(call.v_conv.history_in, call.v_conv.history_out);
  if ((states || histories) && is_present(call.read_slots) != is_present(call.write_slots)) {
    return need("read_slots", call.read_slots, ", since the pool has write_slots") &&
           need("write_slots", call.write_slots, ", since the pool has read_slots");
  }
  if (!states || !has_history) return true;
  return check_pooled_histories(
      call, uses(operation, kSnapshotAt) && is_pool(call.state_in, call.snapshots));
}

bool check_presence(const Options& options, const Operation& operation, const gdn_call& call) {
  if (operation.differentiates && !check_differentiable(options, call)) return false;
  const uint32_t missing = ~features_of(options, operation, call);
  if (const uint32_t lacks = operation.features & missing) {
    return refuse("plan: found ", first_of(lacks).plan_without, " for gdn_", operation.name);
  }
  for (const Operand& operand : kOperands) {
    const gdn_view& view = operand.view(call);
    if (const uint32_t lacks = operand.features & missing) {
      if (!is_present(view)) continue;
      return refuse(operand.name, ": found a view, expected none", first_of(lacks).if_missing);
    }
    if (!is_present(view) && operation.is_in(operand.needed_by) &&
        is_used(operand, operation, call)) {
      return refuse(operand.name, ": found no view, expected one for gdn_", operation.name,
                    operand.features != 0 ? first_of(operand.features).if_present : "");
    }
  }
  return !uses(operation, kSnapshotAt) || check_snapshot_buffers(operation, call);
}

}  // namespace gdn
