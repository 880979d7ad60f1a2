#include "op.hpp"

#include <algorithm>
#include <optional>

namespace gdn::ggml {
namespace {

using Extents = std::array<int64_t, kRank>;

constexpr std::array<const char*, kSourceCount> kNames = {
    "q", "k", "v", "g", "beta", "state", "parent_ids", "token_states"};

Extents extents(Tensor t) { return {t.ne()[0], t.ne()[1], t.ne()[2], t.ne()[3]}; }

std::string text(const Extents& ne) {
  std::string list;
  for (const int64_t n : ne) list += (list.empty() ? "[" : ", ") + std::to_string(n);
  return list + "]";
}

std::optional<gdn_dtype> dtype_of(Tensor t) {
  switch (t.type()) {
    case kF32:
      return GDN_F32;
    case kBF16:
      return GDN_BF16;
    case kF16:
      return GDN_F16;
    case kI32:
      return GDN_I32;
    default:
      return std::nullopt;
  }
}

int64_t element_bytes(Tensor t) { return t.type() == kF16 || t.type() == kBF16 ? 2 : 4; }

bool is_contiguous(Tensor t) {
  int64_t bytes = element_bytes(t);
  for (int axis = 0; axis < kRank; bytes *= t.ne()[axis++]) {
    if (t.ne()[axis] > 1 && static_cast<int64_t>(t.nb()[axis]) != bytes) return false;
  }
  return true;
}

[[noreturn]] void refuse(Source source, const std::string& problem) {
  ggml::refuse(kNames[source] + problem);
}

void check_storage(const Sources& sources, Source source) {
  const Tensor t = sources[source];
  if (!t) {
    if (source < kParentIds) refuse(source, " is NULL; expected a tensor");
    return;
  }
  const bool holds_indices = source == kParentIds;
  if (!dtype_of(t) || (t.type() == kI32) != holds_indices) {
    refuse(source, " has ggml type " + std::to_string(t.type()) + "; expected " +
                       (holds_indices ? "i32" : "f32, bf16 or f16"));
  }
  if (source >= kState && !is_contiguous(t)) refuse(source, " has gaps; expected it contiguous");
  for (const size_t stride : t.nb()) {
    if (stride % element_bytes(t) == 0) continue;
    refuse(source,
           " has a stride of " + std::to_string(stride) + " bytes; expected whole elements");
  }
}

void expect(const Sources& sources, Source source, const Extents& expected) {
  const Extents found = extents(sources[source]);
  if (found != expected) refuse(source, " is " + text(found) + "; expected " + text(expected));
}

bool has_slot_axis(Tensor state, const Shape& s) {
  return state.ne()[0] == s.state_size() && state.ne()[2] == s.sequences && state.ne()[3] == 1;
}

void check_tree(const Sources& sources, const Shape& s) {
  const int64_t tokens = s.tokens * s.sequences;
  if (const Tensor parents = sources[kParentIds]) {
    if (parents.elements() != tokens) {
      refuse(kParentIds, " has " + std::to_string(parents.elements()) + " elements; expected " +
                             std::to_string(tokens));
    }
    if (s.tokens > GDN_MAX_DRAFTS) {
      refuse(kParentIds, " has " + std::to_string(s.tokens) +
                             " tokens a sequence; expected at most " +
                             std::to_string(GDN_MAX_DRAFTS));
    }
  }
  const Tensor states = sources[kTokenStates];
  if (states && states.elements() < tokens * s.state_size()) {
    refuse(kTokenStates, " has " + std::to_string(states.elements()) +
                             " elements; expected at least " +
                             std::to_string(tokens * s.state_size()));
  }
}

Shape shape_of(const Sources& sources) {
  Tensor v = sources[kV];
  return {v.ne()[0], sources[kQ].ne()[1], v.ne()[1],
          v.ne()[2], v.ne()[3],           sources[kG].ne()[0] != 1};
}

// A contiguous part of `t` that starts `offset` elements in.
gdn_view dense(Tensor t, int64_t offset, std::initializer_list<int64_t> shape) {
  int64_t bytes = element_bytes(t);
  for (const int64_t n : shape) bytes *= n;
  return gdnkit::dense_view(static_cast<char*>(t.data()) + offset * element_bytes(t), bytes,
                            *dtype_of(t), shape);
}

// ggml's axes in reverse; rank 3 drops the last, of size 1.
gdn_view strided(Tensor t, int rank, int64_t sequences) {
  gdn_view view{t.data(), static_cast<size_t>(element_bytes(t)), *dtype_of(t), rank, {}, {}};
  for (int axis = 0; axis < rank; ++axis) {
    const int from = kRank - 1 - axis;
    view.shape[axis] = t.ne()[from];
    if (t.ne()[from] <= 1 && axis == 0) continue;  // stride 0 shares q or k among the sequences
    view.stride[axis] = static_cast<int64_t>(t.nb()[from]) / element_bytes(t);
    view.bytes += std::max<int64_t>(t.ne()[from] - 1, 0) * t.nb()[from];
  }
  view.shape[0] = sequences;
  return view;
}

}  // namespace

void refuse(const std::string& message) { throw gdnkit::Error(GDN_INVALID_ARGUMENT, message); }

Sources sources_of(Tensor node) {
  Sources sources;
  std::copy_n(node.sources().begin(), kSourceCount, sources.begin());
  return sources;
}

Shape checked_shape(const Sources& sources) {
  for (int source = 0; source < kSourceCount; ++source) {
    check_storage(sources, static_cast<Source>(source));
  }
  const Shape s = shape_of(sources);
  if (s.dim < 1 || s.dim > GDN_MAX_HEAD_DIM || s.value_heads > GDN_MAX_HEADS) {
    refuse(kV, " is " + text(extents(sources[kV])) + "; expected at most " +
                   std::to_string(GDN_MAX_HEADS) + " heads of 1 to " +
                   std::to_string(GDN_MAX_HEAD_DIM));
  }
  if (s.key_heads < 1 || s.value_heads < 1 || s.value_heads % s.key_heads != 0) {
    refuse(kV, " has " + std::to_string(s.value_heads) + " heads; expected a multiple of q's " +
                   std::to_string(s.key_heads));
  }
  for (const Source source : {kQ, kK}) {
    const int64_t sequences = sources[source].ne()[3] == 1 ? 1 : s.sequences;
    expect(sources, source, {s.dim, s.key_heads, s.tokens, sequences});
  }
  expect(sources, kG, {s.per_channel_gate ? s.dim : 1, s.value_heads, s.tokens, s.sequences});
  expect(sources, kBeta, {1, s.value_heads, s.tokens, s.sequences});
  if (!has_slot_axis(sources[kState], s)) {
    expect(sources, kState, {s.dim, s.dim, s.value_heads, s.sequences});
  }
  check_tree(sources, s);
  return s;
}

int64_t slots_of_state(Tensor state, const Shape& shape) {
  return has_slot_axis(state, shape) ? state.ne()[1] : 1;
}

int64_t slots_of_result(Tensor result, const Shape& s, gdn_ggml_form form) {
  const int64_t slots = s.sequences == 0 ? 1 : (result.ne()[1] / s.sequences - s.tokens) / s.dim;
  const bool fits_form = form != GDN_GGML_PER_TOKEN || slots == 1 || slots == 1 + s.tokens;
  const Extents expected = {s.row_size(), s.rows(slots), 1, 1};
  if (slots < 1 || !fits_form || extents(result) != expected || result.type() != kF32 ||
      !is_contiguous(result)) {
    refuse("op is " + text(extents(result)) + "; expected contiguous f32 rows of " +
           std::to_string(s.row_size()) + ": the outputs, then the states of its form");
  }
  return slots;
}

gdn_view index_view(const int64_t* indices, int64_t count) {
  if (count == 0) return {};
  return gdnkit::dense_view(indices, count * sizeof(int64_t), GDN_I64, {count});
}

void Op::redirect_states(float* cache, int64_t slot_stride) {
  call.state_out.data = cache;
  if (snapshots.count == 0) return;

  const int64_t state_size = call.state_out.stride[0];
  const int64_t sequences = snapshots.width;
  if (slot_stride % state_size != 0 || slot_stride < sequences * state_size) {
    refuse("launch.cache_slot_stride is " + std::to_string(slot_stride) + "; expected at least " +
           std::to_string(sequences) + " whole states of " + std::to_string(state_size));
  }
  snapshot_slots = {snapshots.count, 0, sequences, slot_stride / state_size, 1};
  call.snapshots.data = cache + slot_stride;
  call.snapshots.shape[0] = GDN_GGML_POSITION(snapshot_slots, snapshots.count - 1) + 1;
  call.snapshots.bytes = call.snapshots.shape[0] * state_size * sizeof(float);
}

Op describe(Tensor node, gdn_ggml_form form) {
  const Sources sources = sources_of(node);
  const Shape s = shape_of(sources);
  const int64_t slots = slots_of_result(node, s, form);
  const auto states = [&](Tensor t, int64_t offset, int64_t count) {
    return dense(t, offset, {count, s.value_heads, s.dim, s.dim});
  };
  const auto slot_offset = [&](int64_t slot) { return s.rows(slot) * s.row_size(); };

  Op op;
  gdn_call& call = op.call;
  call.q = strided(sources[kQ], 4, s.sequences);
  call.k = strided(sources[kK], 4, s.sequences);
  call.v = strided(sources[kV], 4, s.sequences);
  call.g = strided(sources[kG], s.per_channel_gate ? 4 : 3, s.sequences);
  call.beta = strided(sources[kBeta], 3, s.sequences);
  call.o = dense(node, 0, {s.sequences, s.tokens, s.value_heads, s.dim});
  if (const Tensor parents = sources[kParentIds]) {
    call.parent_ids = dense(parents, 0, {s.sequences, s.tokens});
  }

  const int64_t slots_in = slots_of_state(sources[kState], s);
  call.state_in = states(sources[kState], 0, s.sequences);
  call.state_in.stride[0] *= slots_in;
  call.state_in.bytes *= slots_in;

  // The final state is the call's state_out, and the earlier ones are its snapshots.
  const int64_t final_slot = form == GDN_GGML_OLDEST_FIRST ? slots - 1 : 0;
  call.state_out = states(node, slot_offset(final_slot), s.sequences);

  const int64_t earlier = std::max<int64_t>(std::min(slots, s.tokens) - 1, 0);
  int64_t first_slot = 1;
  if (form == GDN_GGML_NEWEST_FIRST) {
    op.snapshots = {earlier * s.sequences, s.tokens - 2, s.sequences, -1, s.tokens};
  } else if (form == GDN_GGML_OLDEST_FIRST) {
    op.snapshots = {earlier * s.sequences, s.tokens - 1 - earlier, s.sequences, 1, s.tokens};
    first_slot = final_slot - earlier;
  } else if (slots > 1 || sources[kTokenStates]) {
    op.snapshots = {s.tokens * s.sequences, 0, 1, 1, 0};
  }
  if (op.snapshots.count > 0) {
    call.snapshots = sources[kTokenStates]
                         ? states(sources[kTokenStates], 0, op.snapshots.count)
                         : states(node, slot_offset(first_slot), op.snapshots.count);
  }
  return op;
}

}  // namespace gdn::ggml
