// ggml's op as a gdnkit call, for any device. Failures are thrown as gdnkit::Error.
#pragma once

#include <gdnkit/gdn_ggml_types.h>

#include <array>
#include <gdnkit/gdn.hpp>

#include "tensor.hpp"

namespace gdn::ggml {

// A node's sources, numbered as ggml and lucebox do. The last two may be null.
enum Source : int { kQ, kK, kV, kG, kBeta, kState, kParentIds, kTokenStates, kSourceCount };
using Sources = std::array<Tensor, kSourceCount>;

Sources sources_of(Tensor node);

struct Shape {
  int64_t dim, key_heads, value_heads, tokens, sequences;
  bool per_channel_gate;

  [[nodiscard]] int64_t row_size() const { return dim * value_heads; }
  [[nodiscard]] int64_t state_size() const { return dim * dim * value_heads; }
  // Of a result with `slots` states for each sequence.
  [[nodiscard]] int64_t rows(int64_t slots) const { return (tokens + slots * dim) * sequences; }
};

// Checks types, shapes and strides, so that a graph is refused as it is built and not as it runs.
Shape checked_shape(const Sources& sources);

// The K that a state of the oldest-first form asks for.
int64_t slots_of_state(Tensor state, const Shape& shape);

// How many states for each sequence `result` holds. Checks it against the form.
int64_t slots_of_result(Tensor result, const Shape& shape, gdn_ggml_form form);

struct Op {
  gdnkit::Call call;
  gdn_ggml_positions snapshots{};
  gdn_ggml_positions snapshot_slots{};  // none: they are consecutive

  // Sends the states of the newest-first form to a cache instead of the result.
  void redirect_states(float* cache, int64_t slot_stride);
};

// Absent if there are none.
gdn_view index_view(const int64_t* indices, int64_t count);

// For a node that has passed the checks above and been allocated.
Op describe(Tensor node, gdn_ggml_form form);

[[noreturn]] void refuse(const std::string& message);

}  // namespace gdn::ggml
