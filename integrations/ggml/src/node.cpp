#include "node.hpp"

#include <limits>
#include <memory>
#include <vector>

namespace gdn::ggml {
namespace {

// Memory that belongs to a worker serves any graph, reused or rebuilt, in any context at once, and
// is freed with its thread.
struct WorkerMemory {
  std::vector<int64_t> positions;
  std::unique_ptr<std::byte[]> workspace;
  size_t workspace_bytes = 0;

  void reserve(size_t bytes) {
    if (bytes <= workspace_bytes) return;
    // Not zeroed, so that the parts for other shares take no physical memory.
    workspace = std::make_unique_for_overwrite<std::byte[]>(bytes);
    workspace_bytes = bytes;
  }
};

}  // namespace

void compute_share(const ggml_tensor& node, const Recipe& recipe, int share, int shares) {
  thread_local WorkerMemory memory;

  Op op = describe(node, recipe.form);
  memory.positions.resize(op.snapshots.count);
  for (int64_t m = 0; m < op.snapshots.count; ++m) {
    memory.positions[m] = GDN_GGML_POSITION(op.snapshots, m);
  }
  op.call.snapshot_at = index_view(memory.positions.data(), op.snapshots.count);

  gdnkit::Limits limits;
  limits.threads = shares;
  memory.reserve(recipe.plan.workspace_size(limits.cover(op.call)));

  gdnkit::Context context;
  context.workspace = memory.workspace.get();
  context.workspace_bytes = memory.workspace_bytes;
  context.threads = shares;
  context.share = share;
  recipe.plan.run(op.call, context);
}

ggml_tensor* add_node(const Library& library, ggml_context* context, Sources sources,
                      gdn_ggml_form form, int64_t slots, ggml_custom_op_t compute) {
  if (context == nullptr) refuse("ctx is NULL; expected a context");
  const Shape shape = checked_shape(sources);
  if (form == GDN_GGML_OLDEST_FIRST) slots = slots_of_state(*sources[kState], shape);
  if (form == GDN_GGML_PER_TOKEN) slots = sources[kTokenStates] != nullptr ? 1 : 1 + shape.tokens;
  if (slots < 1 || slots > std::numeric_limits<int32_t>::max()) {
    refuse("K is " + std::to_string(slots) + "; expected 1 to 2^31 - 1");
  }
  const Recipe& recipe = recipe_for(shape, form, {});
  return library.custom_4d(context, GGML_TYPE_F32, shape.row_size(), shape.rows(slots), 1, 1,
                           sources.data(), kSourceCount, compute, GGML_N_TASKS_MAX,
                           const_cast<Recipe*>(&recipe));
}

}  // namespace gdn::ggml
