#include "api/call.hpp"

#include "api/binder.hpp"
#include "api/error.hpp"
#include "api/presence.hpp"
#include "api/sizes.hpp"
#include "core/journal.hpp"

namespace gdn {
namespace {

constexpr Axis kT{Axis::kTokens, "T"};
constexpr Axis kS{Axis::kSlots, "S"};

// One of the three buffers of the states, or of a history.
struct SlotBuffer {
  const char* name;
  const gdn_view& view;
  Tensor& tensor;
};

class CallBinder {
 public:
  CallBinder(const gdn_call& call, TokenAxes token_axes, BoundCall& bound)
      : call_(call),
        problem_(bound.problem),
        options_(bound.problem.options),
        rules_(bound.slot_rules),
        footprints_(bound.footprints),
        binder_(token_axes, bound.footprints) {}

  bool bind() {
    switch (problem_.operation) {
      case Operation::kRun:
        return recurrence();
      case Operation::kVerify:
        return recurrence() && journal();
      case Operation::kCommit:
        return binder_.indices("last_accepted", call_.last_accepted, per_sequence(),
                               problem_.last_accepted) &&
               slots() && states() && histories() && journal();
      case Operation::kConvolve:
        return sequences() && slots() && convolution() && histories();
      case Operation::kNormalize:
        return values("v", call_.v, problem_.v) && output() && norm();
    }
    return false;
  }

 private:
  [[nodiscard]] bool is(Operation operation) const { return problem_.operation == operation; }
  [[nodiscard]] Axis per_sequence() const { return {Axis::kRows, "N", problem_.sequences}; }

  [[nodiscard]] Axis heads(Qkv qkv) const {
    return {Axis::kHeads, qkv == kValue ? "Hv" : "Hk", options_.heads(qkv)};
  }

  // Next to a T axis, value heads may come in groups.
  [[nodiscard]] Axis token_heads(Qkv qkv) const {
    return qkv == kValue ? Axis{Axis::kHeadsOrGroups, "Hv", options_.value_heads} : heads(qkv);
  }

  [[nodiscard]] Axis channels(Qkv qkv) const {
    return {Axis::kChannels, qkv == kValue ? "V" : "K", options_.dim(qkv)};
  }

  bool keys(const char* name, const gdn_view& view, Tensor& tensor) {
    return binder_.input(name, view, {kT, token_heads(kKey), channels(kKey)}, tensor);
  }

  bool values(const char* name, const gdn_view& view, Tensor& tensor) {
    return binder_.input(name, view, {kT, token_heads(kValue), channels(kValue)}, tensor);
  }

  bool output() {
    return binder_.output("o", call_.o, {kT, token_heads(kValue), channels(kValue)}, problem_.o);
  }

  bool recurrence() {
    return sequences() && gates() && output() && slots() && states() && convolution() &&
           histories() && norm();
  }

  bool sequences() {
    const Axis bounds{Axis::kRows, "N + 1", problem_.sequences + 1};
    const Axis snapshots{Axis::kRows, "M", problem_.snapshot_count};
    return keys("q", call_.q, problem_.q) && keys("k", call_.k, problem_.k) &&
           values("v", call_.v, problem_.v) &&
           binder_.indices("cu_seqlens", call_.cu_seqlens, bounds, problem_.cu_seqlens) &&
           binder_.indices("parent_ids", call_.parent_ids, kT, problem_.parent_ids) &&
           binder_.indices("snapshot_at", call_.snapshot_at, snapshots, problem_.snapshot_at) &&
           binder_.indices("snapshot_slots", call_.snapshot_slots, snapshots,
                           problem_.snapshot_slots);
  }

  bool gates() {
    const Axis hv = heads(kValue);
    const Axis groups = token_heads(kValue);
    const Axis k = channels(kKey);
    const bool per_channel = options_.per_channel_gate;
    if (!binder_.input("beta", call_.beta, {kT, groups}, problem_.beta)) return false;
    if (!is_present(call_.g)) return true;  // no decay, whatever the gate
    return (per_channel ? binder_.input("g", call_.g, {kT, groups, k}, problem_.g)
                        : binder_.input("g", call_.g, {kT, groups}, problem_.g)) &&
           binder_.input("A_log", call_.A_log, {hv}, problem_.A_log) &&
           (per_channel && call_.dt_bias.rank != 1
                ? binder_.input("dt_bias", call_.dt_bias, {hv, k}, problem_.dt_bias)
                : binder_.input("dt_bias", call_.dt_bias, {hv}, problem_.dt_bias));
  }

  bool norm() {
    const gdn_view& weight = call_.norm_weight;
    Tensor& tensor = problem_.norm_weight;
    return values("z", call_.z, problem_.z) &&
           (weight.rank == 1
                ? binder_.input("norm_weight", weight, {channels(kValue)}, tensor)
                : binder_.input("norm_weight", weight, {heads(kValue), channels(kValue)}, tensor));
  }

  bool convolution() {
    const Axis taps{Axis::kInner, "W", options_.conv_width};
    for (const Qkv qkv : {kQuery, kKey, kValue}) {
      const gdn_conv& views = conv_of(call_, qkv);
      const ConvNames& names = kConvNames[qkv];
      Conv& conv = problem_.conv[qkv];
      const Axis h = heads(qkv);
      const Axis d = channels(qkv);
      if (!binder_.input(names.weight, views.weight, {h, d, taps}, conv.weight) ||
          !binder_.input(names.bias, views.bias, {h, d}, conv.bias) ||
          (is(Operation::kConvolve) &&
           !binder_.output(names.output, views.output, {kT, token_heads(qkv), d}, conv.output))) {
        return false;
      }
    }
    return true;
  }

  bool slots() {
    return binder_.indices("read_slots", call_.read_slots, per_sequence(), problem_.read_slots) &&
           (is(Operation::kVerify) || binder_.indices("write_slots", call_.write_slots,
                                                      per_sequence(), problem_.write_slots));
  }

  bool states() {
    const Axis k = channels(kKey);
    const Axis v{Axis::kInner, "V", options_.value_dim};
    const bool kv = options_.state_layout == GDN_STATE_LAYOUT_KV;
    return slot_buffers({{"state_in", call_.state_in, problem_.state_in},
                         {"state_out", call_.state_out, problem_.state_out},
                         {"snapshots", call_.snapshots, problem_.snapshots}},
                        {kS, heads(kValue), kv ? k : v, kv ? v : k});
  }

  bool histories() {
    if (options_.conv_width == 0) return true;
    const Axis taps{Axis::kInner, "W - 1", options_.conv_width - 1};
    for (const Qkv qkv : {kQuery, kKey, kValue}) {
      const gdn_conv& views = conv_of(call_, qkv);
      const ConvNames& names = kConvNames[qkv];
      Conv& conv = problem_.conv[qkv];
      if (!slot_buffers({{names.history_in, views.history_in, conv.history_in},
                         {names.history_out, views.history_out, conv.history_out},
                         {names.snapshots, views.snapshots, conv.snapshots}},
                        {kS, heads(qkv), channels(qkv), taps})) {
        return false;
      }
    }
    return true;
  }

  // Buffers that are the same view form a pool. It is bound once, in its last role, and the rules
  // for its slots take the place of the check for overlap.
  bool slot_buffers(const SlotBuffer (&buffers)[kSlotRoles], Shape shape) {
    const bool used[kSlotRoles] = {true, !is(Operation::kVerify), !is(Operation::kCommit)};
    for (int role = kSnapshot; role >= kRead; --role) {
      const auto& [name, view, tensor] = buffers[role];
      if (!used[role] || !is_present(view)) continue;
      bool pooled = false;
      for (int later = role + 1; later < kSlotRoles; ++later) {
        if (!buffers[later].tensor || !is_same_view(buffers[later].view, view)) continue;
        tensor = buffers[later].tensor;
        pooled = rules_.clash[role][later] = rules_.clash[later][role] = true;
      }
      int64_t span_bytes = 0;
      const bool accepted = pooled          ? check_view(name, view, Elements::kNumbers, span_bytes)
                            : role == kRead ? binder_.input(name, view, shape, tensor)
                                            : binder_.output(name, view, shape, tensor);
      if (!accepted) return false;
      rules_.clash[role][role] = role != kRead;
      if (tensor.rows <= rules_.bounds[role].slots) rules_.bounds[role] = {name, tensor.rows};
    }
    return true;
  }

  // A commit does not know its tokens yet, so for it this is only the least size.
  bool journal() {
    const int64_t needed = Journal(nullptr, options_, problem_.sequences, problem_.tokens).bytes();
    if (!check_not_null("journal", call_.journal)) return false;
    if (reinterpret_cast<uintptr_t>(call_.journal) % 16 != 0) {
      return refuse("journal: found a misaligned pointer, expected a multiple of 16 bytes");
    }
    if (call_.journal_bytes < static_cast<uint64_t>(needed)) {
      return refuse("journal_bytes: found ", call_.journal_bytes, ", expected at least ", needed);
    }
    problem_.journal = static_cast<std::byte*>(call_.journal);
    problem_.journal_bytes = call_.journal_bytes;
    footprints_.add_buffer("journal", call_.journal, call_.journal_bytes, is(Operation::kVerify));
    return true;
  }

  const gdn_call& call_;
  Problem& problem_;
  const Options& options_;
  SlotRules& rules_;
  Footprints& footprints_;
  Binder binder_;
};

// As far as shapes tell. With cu_seqlens, each length is checked where the indices live.
bool check_draft_count(const Problem& problem, const gdn_call& call) {
  const bool verify = problem.operation == Operation::kVerify;
  const bool tree = problem.operation != Operation::kNormalize && is_present(call.parent_ids);
  return !(verify || tree) || problem.tokens <= problem.sequences * GDN_MAX_DRAFTS ||
         refuse("q: found ", problem.tokens, " tokens in ", problem.sequences,
                " sequence(s), expected at most ", int{GDN_MAX_DRAFTS}, " a sequence",
                verify ? " in a verify" : " with parent_ids");
}

}  // namespace

bool bind_call(const Options& options, Operation operation, const gdn_call& call,
               BoundCall& bound) {
  CallSizes sizes;
  if (!check_presence(options, operation, call) ||
      !read_sizes(call, operation, options.value_heads, sizes)) {
    return false;
  }
  Problem& problem = bound.problem;
  problem.options = options;
  problem.operation = operation;
  problem.tokens = sizes.token_axes.tokens();
  problem.sequences = sizes.sequences;
  problem.snapshot_count = sizes.snapshots;
  return check_draft_count(problem, call) && CallBinder(call, sizes.token_axes, bound).bind() &&
         check_pool(options, operation, call) && check_default_slots(problem, bound.slot_rules);
}

}  // namespace gdn
