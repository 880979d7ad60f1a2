#include "node.hpp"

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

namespace gdn::ggml {
namespace {

// Memory that belongs to a worker serves any graph, reused or rebuilt, in any context at once, and
// is freed with its thread.
struct WorkerMemory {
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

void run_share(const gdnkit::Plan& plan, const gdn_call& call, int share, int shares) {
  thread_local WorkerMemory memory;

  gdnkit::Limits limits;
  limits.threads = shares;
  memory.reserve(plan.workspace_size(limits.cover(call)));

  gdnkit::Context context;
  context.workspace = memory.workspace.get();
  context.workspace_bytes = memory.workspace_bytes;
  context.threads = shares;
  context.share = share;
  plan.run(call, context);
}

void compute_share(Tensor node, const Recipe& recipe, int share, int shares) {
  thread_local std::vector<int64_t> positions;

  Op op = describe(node, recipe.form);
  positions.resize(op.snapshots.count);
  for (int64_t m = 0; m < op.snapshots.count; ++m) {
    positions[m] = GDN_GGML_POSITION(op.snapshots, m);
  }
  op.call.snapshot_at = index_view(positions.data(), op.snapshots.count);
  run_share(recipe.plan, op.call, share, shares);
}

Tensor add_node(const Library& library, ggml_context* context, const Sources& sources,
                gdn_ggml_form form, int64_t slots, const Target& target, Compute compute) {
  if (context == nullptr) refuse("ctx is NULL; expected a context");
  const Shape shape = checked_shape(sources);
  if (form == GDN_GGML_OLDEST_FIRST) slots = slots_of_state(sources[kState], shape);
  if (form == GDN_GGML_PER_TOKEN) slots = sources[kTokenStates] ? 1 : 1 + shape.tokens;
  if (slots < 1 || slots > std::numeric_limits<int32_t>::max()) {
    refuse("K is " + std::to_string(slots) + "; expected 1 to 2^31 - 1");
  }
  const Recipe& recipe = recipe_for(shape, form, target);
  std::array<ggml_tensor*, kSourceCount> arguments{};
  std::ranges::transform(sources, arguments.begin(), &Tensor::get);
  return library.custom_4d(context, kF32, shape.row_size(), shape.rows(slots), 1, 1,
                           arguments.data(), kSourceCount, compute, kEveryWorker,
                           const_cast<Recipe*>(&recipe));
}

}  // namespace gdn::ggml
