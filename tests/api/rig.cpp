#include "rig.hpp"

#include <algorithm>

namespace api_test {
namespace {

size_t count_of(const int64_t* shape, size_t rank) {
  size_t count = 1;
  for (size_t axis = 0; axis < rank; ++axis) count *= shape[axis];
  return count;
}

}  // namespace

Rig::Rig(int key_heads, int value_heads, int key_dim, int value_dim) {
  config.key_heads = key_heads;
  config.value_heads = value_heads;
  config.key_dim = key_dim;
  config.value_dim = value_dim;
  context.threads = 1;
}

gdn_view Rig::zeros(const Shape& shape, gdn_dtype dtype) {
  constexpr size_t kElementBytes[] = {4, 2, 2, 4, 8, 1};
  Bytes& buffer =
      buffers_.emplace_back(count_of(shape.data(), shape.size()) * kElementBytes[dtype]);
  return gdn_dense_view(buffer.data(), buffer.size(), dtype, static_cast<int32_t>(shape.size()),
                        shape.data());
}

gdn_view Rig::floats(const Shape& shape, const Floats& values) {
  const gdn_view view = zeros(shape);
  if (values.size() * sizeof(float) != view.bytes) throw std::logic_error("values miss the shape");
  std::copy(values.begin(), values.end(), elements_of<float>(view));
  return view;
}

gdn_view Rig::random(const Shape& shape, float low, float high) {
  const gdn_view view = zeros(shape);
  std::generate_n(elements_of<float>(view), view.bytes / sizeof(float), [&] {
    seed_ = seed_ * 1664525U + 1013904223U;
    return low + (high - low) * static_cast<float>(seed_ >> 8) / (1 << 24);
  });
  return view;
}

gdn_view Rig::indices(const std::vector<int64_t>& values) {
  const gdn_view view = zeros({static_cast<int64_t>(values.size())}, GDN_I64);
  std::copy(values.begin(), values.end(), elements_of<int64_t>(view));
  return view;
}

Rig& Rig::with_sequences(const std::vector<int64_t>& lengths) {
  lengths_ = lengths;
  std::vector<int64_t> bounds{0};
  for (const int64_t length : lengths) bounds.push_back(bounds.back() + length);
  const int64_t tokens = bounds.back();
  Shape gates{tokens, config.value_heads};
  call.cu_seqlens = indices(bounds);
  call.q = random({tokens, config.key_heads, config.key_dim});
  call.k = random({tokens, config.key_heads, config.key_dim});
  call.v = random({tokens, config.value_heads, config.value_dim});
  call.o = random({tokens, config.value_heads, config.value_dim});
  call.beta = random(gates, 0.1F, 0.9F);
  if (config.per_channel_gate != 0) gates.push_back(config.key_dim);
  call.g = random(gates, -0.5F, -0.1F);
  return *this;
}

Rig& Rig::with_pool(int64_t slots) {
  Shape shape{slots, config.value_heads, config.key_dim, config.value_dim};
  if (config.state_layout == GDN_STATE_LAYOUT_VK) std::swap(shape[2], shape[3]);
  call.state_in = call.state_out = random(shape);
  std::vector<int64_t> own(lengths_.size());
  for (size_t n = 0; n < own.size(); ++n) own[n] = static_cast<int64_t>(n);
  call.read_slots = indices(own);
  call.write_slots = indices(own);
  return *this;
}

Rig& Rig::with_compact_pool(gdn_storage storage, int deferred) {
  const auto bytes = static_cast<int64_t>(gdnkit::Plan(config).slot_size(storage, deferred));
  call.state_in = call.state_out = zeros({call.state_in.shape[0], bytes}, GDN_BYTES);
  if (call.snapshots.rank != 0) call.snapshots = call.state_out;
  return *this;
}

Rig& Rig::with_snapshots(const std::vector<int64_t>& positions) {
  std::vector<int64_t> slots(positions.size());
  int64_t next = call.state_out.shape[0] - static_cast<int64_t>(slots.size());
  for (int64_t& slot : slots) slot = next++;
  call.snapshot_at = indices(positions);
  call.snapshot_slots = indices(slots);
  call.snapshots = call.state_out;
  return *this;
}

Rig& Rig::with_trees() {
  std::vector<int64_t> parents;
  std::vector<int64_t> accepted;
  for (const int64_t length : lengths_) {
    for (int64_t token = 0; token < length; ++token) parents.push_back((token + 1) / 2 - 1);
    accepted.push_back(length - 1);
  }
  call.parent_ids = indices(parents);
  call.last_accepted = indices(accepted);
  return *this;
}

Rig& Rig::with_layer(int conv_width) {
  config.conv_width = conv_width;
  config.set("gated_norm", "true").set("gate", "softplus").set("qk_l2norm", "true");
  const int64_t tokens = call.q.shape[0];
  call.A_log = random({config.value_heads});
  call.dt_bias = random({config.value_heads});
  call.z = random({tokens, config.value_heads, config.value_dim});
  call.norm_weight = random({config.value_dim});
  for (gdn_conv* conv : {&call.q_conv, &call.k_conv, &call.v_conv}) {
    const gdn_view& input = conv == &call.v_conv ? call.v : call.q;
    const int64_t heads = input.shape[1];
    const int64_t dim = input.shape[2];
    conv->weight = random({heads, dim, conv_width});
    conv->bias = random({heads, dim});
    conv->output = random({tokens, heads, dim});
    conv->history_in = random({call.state_in.shape[0], heads, dim, conv_width - 1});
    conv->history_out = conv->history_in;
    if (call.snapshots.rank != 0) conv->snapshots = conv->history_in;
  }
  return *this;
}

Rig& Rig::with_gradients() {
  config.set("gate", "softplus");
  call.A_log = random({config.value_heads});
  const auto like = [&](const gdn_view& view) {
    return random({view.shape, view.shape + view.rank});
  };
  Shape states = {std::ssize(lengths_), config.value_heads, config.key_dim, config.value_dim};
  if (config.state_layout == GDN_STATE_LAYOUT_VK) std::swap(states[2], states[3]);
  call.d_o = like(call.o);
  call.d_state_out = random(states);
  call.d_q = like(call.q);
  call.d_k = like(call.k);
  call.d_v = like(call.v);
  call.d_g = like(call.g);
  call.d_beta = like(call.beta);
  call.d_state_in = random(states);
  call.d_A_log = like(call.A_log);
  call.d_dt_bias = like(call.A_log);
  return *this;
}

Rig& Rig::prepare(Bytes& arena) {
  plan.emplace(config);
  gdnkit::Limits limits;
  limits.cover(call).threads = context.threads;
  context.workspace_bytes = plan->workspace_size(limits);
  if (arena.size() < context.workspace_bytes) arena = Bytes(context.workspace_bytes, 0xFF);
  context.workspace = arena.data() + arena.size() - context.workspace_bytes;
  if (call.last_accepted.rank != 0) {
    Bytes& journal = buffers_.emplace_back(plan->journal_size(limits));
    call.journal = journal.data();
    call.journal_bytes = journal.size();
  }
  return *this;
}

std::vector<NamedView> Rig::views() {
  std::vector<NamedView> all;
  const auto add = [&](const std::string& name, gdn_view& view) { all.push_back({name, &view}); };
  gdn_view* view = &call.q;  // the views of a gdn_call, and of a gdn_conv, follow each other
  for (const char* name : {"q", "k", "v", "g", "beta", "A_log", "dt_bias", "cu_seqlens", "o",
                           "state_in", "state_out", "read_slots", "write_slots", "snapshot_at",
                           "snapshot_slots", "snapshots", "parent_ids", "last_accepted"}) {
    add(name, *view++);
  }
  view = &call.q_conv.weight;
  for (const char* conv : {"q_conv.", "k_conv.", "v_conv."}) {
    for (const char* name :
         {"weight", "bias", "history_in", "history_out", "snapshots", "output"}) {
      add(std::string(conv) + name, *view++);
    }
  }
  add("z", call.z);
  add("norm_weight", call.norm_weight);
  view = &call.d_o;
  for (const char* name : {"d_o", "d_state_out", "d_q", "d_k", "d_v", "d_g", "d_beta", "d_state_in",
                           "d_A_log", "d_dt_bias"}) {
    if (view->rank != 0) add(name, *view);
    ++view;
  }
  return all;
}

Rig plain_rig() {
  Rig rig(2, 4, 8, 6);
  rig.with_sequences({3, 0, 4}).with_pool(8);
  return rig;
}

Rig full_rig() {
  Rig rig = plain_rig();
  rig.with_snapshots({5, 1}).with_trees().with_layer(3);
  return rig;
}

Floats floats_of(const gdn_view& view) {
  const float* first = elements_of<float>(view);
  return {first, first + count_of(view.shape, view.rank)};
}

void force(gdnkit::Config& config, const char* kernel) {
  config.kernel = kernel;
  if (kernel != nullptr && gdnkit::Plan(config).kernel_for(1).name != std::string(kernel)) {
    config.precision = GDN_PRECISION_FAST;
  }
}

std::vector<const char*> cpu_kernel_names() {
  std::vector<const char*> names;
  for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
    if (kernel.device == GDN_DEVICE_CPU && kernel.available != 0) names.push_back(kernel.name);
  }
  return names;
}

}  // namespace api_test
