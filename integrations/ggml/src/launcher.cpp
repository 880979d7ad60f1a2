#include "launcher.hpp"

#include <algorithm>

#include "recipe.hpp"

namespace gdn::ggml {
namespace {

gdn_ggml_form checked_form(const gdn_ggml_launch& launch) {
  if (launch.struct_size != sizeof launch) {
    refuse("launch.struct_size is " + std::to_string(launch.struct_size) + "; expected " +
           std::to_string(sizeof launch) + ", from gdn_ggml_launch_init");
  }
  if (launch.allocate == nullptr || launch.write_positions == nullptr) {
    refuse("launch.allocate or launch.write_positions is NULL; expected functions");
  }
  if (launch.form < GDN_GGML_NEWEST_FIRST || launch.form > GDN_GGML_PER_TOKEN) {
    refuse("launch.form is " + std::to_string(launch.form) + "; expected a gdn_ggml_form");
  }
  if (launch.cache != nullptr && launch.form != GDN_GGML_NEWEST_FIRST) {
    refuse("launch.cache is set; expected NULL outside the newest-first form");
  }
  return static_cast<gdn_ggml_form>(launch.form);
}

gdn_view write_indices(const gdn_ggml_launch& launch, const gdn_ggml_positions& grid, int64_t* to) {
  const int error = grid.count > 0 ? launch.write_positions(to, grid, launch.stream) : 0;
  if (error != 0) {
    throw gdnkit::Error(GDN_DEVICE_ERROR,
                        "launch.write_positions failed with error " + std::to_string(error));
  }
  return index_view(to, grid.count);
}

}  // namespace

void launch_op(const ggml_tensor& node, const gdn_ggml_launch& launch) {
  const gdn_ggml_form form = checked_form(launch);
  // A fork's further sources would change the meaning of the op.
  for (int i = form == GDN_GGML_PER_TOKEN ? kSourceCount : kParentIds; i < GGML_MAX_SRC; ++i) {
    if (node.src[i] == nullptr) continue;
    refuse("op.src[" + std::to_string(i) + "] is set; expected NULL in this form");
  }
  const Tensor tensor = const_cast<ggml_tensor*>(&node);
  const Shape shape = checked_shape(sources_of(tensor));
  const Target target{launch.device, launch.device_index, launch.precision, launch.kernel};
  const gdnkit::Plan& plan = recipe_for(shape, form, target).plan;
  Op op = describe(tensor, form);
  if (launch.cache != nullptr) op.redirect_states(launch.cache, launch.cache_slot_stride);

  gdnkit::Limits limits;
  limits.snapshots = op.snapshots.count;
  limits.tokens = shape.tokens * shape.sequences;
  limits.sequences = std::max<int64_t>(shape.sequences, 1);
  limits.drafts = node.src[kParentIds] != nullptr ? 1 : 0;

  gdnkit::Context context;
  context.workspace_bytes = plan.workspace_size(limits);
  const size_t bytes =
      (op.snapshots.count + op.snapshot_slots.count) * sizeof(int64_t) + context.workspace_bytes;
  auto* memory = static_cast<int64_t*>(launch.allocate(launch.user_data, bytes));
  if (memory == nullptr && bytes > 0) {
    throw gdnkit::Error(GDN_OUT_OF_MEMORY,
                        "launch.allocate gave NULL for " + std::to_string(bytes) + " bytes");
  }
  op.call.snapshot_at = write_indices(launch, op.snapshots, memory);
  memory += op.snapshots.count;
  op.call.snapshot_slots = write_indices(launch, op.snapshot_slots, memory);
  context.workspace = memory + op.snapshot_slots.count;
  context.stream = launch.stream;
  context.status_word = launch.status_word;
  plan.run(op.call, context);
}

}  // namespace gdn::ggml
