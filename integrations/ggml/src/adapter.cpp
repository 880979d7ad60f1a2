// The functions of gdn_ggml.h.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>
#include <type_traits>

#include "node.hpp"

namespace gdn::ggml {
namespace {

static_assert(std::is_same_v<decltype(&ggml_gated_delta_net), NativeOp> == (GDN_GGML_TAKES_K != 0),
              "ggml.h has changed since CMake read it");

thread_local char last_error[512];

template <class Body>
gdn_status guarded(Body body) noexcept {
  try {
    body();
    return GDN_OK;
  } catch (const gdnkit::Error& error) {
    std::snprintf(last_error, sizeof last_error, "%s", error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    std::snprintf(last_error, sizeof last_error, "out of memory");
    return GDN_OUT_OF_MEMORY;
  }
}

// lucebox's ggml has an op of its own, which matters only to those who would replace upstream's.
const Library& checked_library(gdn_ggml_form form) {
  static const Library library = {
      ggml_version,
      ggml_init,
      ggml_free,
      ggml_new_tensor_4d,
      ggml_get_name,
      ggml_custom_4d,
      reinterpret_cast<NativeOp>(reinterpret_cast<void (*)()>(ggml_gated_delta_net))};
  // A static whose initializer throws is tried again, so every call on a bad library fails.
  [[maybe_unused]] static const bool layout = (check_tensor_layout(library), true);
  if (form != GDN_GGML_PER_TOKEN) {
    [[maybe_unused]] static const bool generation = (check_generation(library), true);
  }
  return library;
}

void compute(ggml_tensor* node, int share, int shares, void* recipe) {
  const auto body = [&] { compute_share(*node, *static_cast<Recipe*>(recipe), share, shares); };
  if (guarded(body) != GDN_OK) GGML_ABORT("gdnkit: %s", last_error);
}

ggml_tensor* add(ggml_context* context, const Sources& sources, gdn_ggml_form form, int64_t slots) {
  ggml_tensor* node = nullptr;
  guarded([&] { node = add_node(checked_library(form), context, sources, form, slots, compute); });
  return node;
}

gdn_ggml_launch default_launch() {
  gdn_ggml_launch launch{};
  launch.form = GDN_GGML_NATIVE_FORM;
  launch.device = GDN_DEVICE_CUDA;
  return launch;
}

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
  return static_cast<gdn_ggml_form>(launch.form);
}

void launch_op(const ggml_tensor& node, const gdn_ggml_launch& launch) {
  const gdn_ggml_form form = checked_form(launch);
  checked_library(form);
  // A fork's further sources would change the meaning of the op.
  for (int i = form == GDN_GGML_PER_TOKEN ? kSourceCount : kParentIds; i < GGML_MAX_SRC; ++i) {
    if (node.src[i] == nullptr) continue;
    refuse("op.src[" + std::to_string(i) + "] is set; expected NULL in this form");
  }
  const Shape shape = checked_shape(sources_of(node));
  const Target target{launch.device, launch.device_index, launch.precision, launch.kernel};
  const gdnkit::Plan& plan = recipe_for(shape, form, target).plan;
  Op op = describe(node, form);

  gdnkit::Limits limits;
  limits.snapshots = op.snapshots.count;
  limits.tokens = shape.tokens * shape.sequences;
  limits.sequences = std::max<int64_t>(shape.sequences, 1);
  limits.drafts = node.src[kParentIds] != nullptr ? 1 : 0;

  gdnkit::Context context;
  context.workspace_bytes = plan.workspace_size(limits);
  const size_t bytes = op.snapshots.count * sizeof(int64_t) + context.workspace_bytes;
  auto* positions = static_cast<int64_t*>(launch.allocate(launch.user_data, bytes));
  if (positions == nullptr && bytes > 0) {
    throw gdnkit::Error(GDN_OUT_OF_MEMORY,
                        "launch.allocate gave NULL for " + std::to_string(bytes) + " bytes");
  }
  if (op.snapshots.count > 0) {
    if (const int error = launch.write_positions(positions, op.snapshots, launch.stream)) {
      throw gdnkit::Error(GDN_DEVICE_ERROR,
                          "launch.write_positions failed with error " + std::to_string(error));
    }
  }
  op.set_snapshot_at(positions);
  context.workspace = positions + op.snapshots.count;
  context.stream = launch.stream;
  context.status_word = launch.status_word;
  plan.run(op.call, context);
}

}  // namespace
}  // namespace gdn::ggml

using gdn::ggml::add;

const char* gdn_ggml_last_error() { return gdn::ggml::last_error; }

ggml_tensor* gdn_ggml_newest_first(ggml_context* ctx, ggml_tensor* q, ggml_tensor* k,
                                   ggml_tensor* v, ggml_tensor* g, ggml_tensor* beta,
                                   ggml_tensor* state, int64_t K) {
  return add(ctx, {q, k, v, g, beta, state}, GDN_GGML_NEWEST_FIRST, K);
}

ggml_tensor* gdn_ggml_oldest_first(ggml_context* ctx, ggml_tensor* q, ggml_tensor* k,
                                   ggml_tensor* v, ggml_tensor* g, ggml_tensor* beta,
                                   ggml_tensor* state) {
  return add(ctx, {q, k, v, g, beta, state}, GDN_GGML_OLDEST_FIRST, 0);
}

ggml_tensor* gdn_ggml_per_token(ggml_context* ctx, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v,
                                ggml_tensor* g, ggml_tensor* beta, ggml_tensor* state,
                                ggml_tensor* parent_ids, ggml_tensor* token_states) {
  return add(ctx, {q, k, v, g, beta, state, parent_ids, token_states}, GDN_GGML_PER_TOKEN, 0);
}

void gdn_ggml_launch_init(gdn_ggml_launch* launch, size_t size) {
  gdn_ggml_launch defaults = gdn::ggml::default_launch();
  defaults.struct_size = size;
  if (launch != nullptr) std::memcpy(launch, &defaults, std::min(size, sizeof defaults));
}

gdn_status gdn_ggml_launch_op(const ggml_tensor* op, const gdn_ggml_launch* launch) {
  return gdn::ggml::guarded([&] {
    if (op == nullptr || launch == nullptr) gdn::ggml::refuse("op or launch is NULL");
    gdn::ggml::launch_op(*op, *launch);
  });
}
