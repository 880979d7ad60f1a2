// Builds a valid call, spoils it, and performs it. The only truth it keeps is that a buffer holds
// the bytes it claims. So a sanitizer's report is the library's fault, as is a write to an input
// or by a refused call.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "rig.hpp"

namespace api_test {
namespace {

// Yields zeros once the fuzzer's bytes are used up.
class Dice {
 public:
  Dice(const uint8_t* data, size_t size) : next_(data), end_(data + size) {}

  int byte() { return next_ < end_ ? *next_++ : 0; }
  int below(size_t bound) { return static_cast<int>(byte() % bound); }
  bool flip() { return below(2) == 1; }

  // Small, or next to a power of two of either sign.
  int64_t number() {
    const int kind = byte();
    if (kind < 192) return kind / 2 - 4;
    const uint64_t power = uint64_t{1} << below(64);
    return static_cast<int64_t>((kind % 2 == 0 ? power : -power) + below(3) - 1);
  }

  std::string text() {
    std::string result(below(24), ' ');
    for (char& letter : result) letter = static_cast<char>(byte());
    return result;
  }

 private:
  const uint8_t* next_;
  const uint8_t* end_;
};

void require(bool condition, const char* promise) {
  if (condition) return;
  std::fprintf(stderr, "broken: %s (last error: %s)\n", promise, gdn_last_error());
  std::abort();
}

Rig valid_rig(Dice& dice) {
  static const std::vector<const char*> kernels = cpu_kernel_names();
  const int key_heads = 1 + dice.below(2);
  const int value_heads = key_heads * (1 + dice.below(3));
  const int key_dim = 1 + dice.below(9);
  Rig rig(key_heads, value_heads, key_dim, 1 + dice.below(9));
  force(rig.config, kernels[dice.below(kernels.size())]);
  rig.config.head_map = dice.below(2);
  rig.config.state_layout = dice.below(2);
  rig.config.per_channel_gate = dice.below(2);
  rig.context.threads = 1 + dice.below(3);
  rig.context.parallel_for = [](void*, int32_t count, gdn_task task, void* task_data) {
    for (int32_t index = 0; index < count; ++index) task(task_data, index);
  };

  Shape lengths(dice.below(4));
  int64_t tokens = 0;
  for (int64_t& length : lengths) tokens += length = dice.below(9);
  rig.with_sequences(lengths).with_pool(5);
  if (tokens > 0 && dice.flip()) rig.with_snapshots({dice.below(tokens), dice.below(tokens)});
  if (dice.flip()) {
    rig.with_compact_pool(dice.flip() ? GDN_STORAGE_INT16 : GDN_STORAGE_FLOAT32, dice.below(4));
  }
  if (dice.flip()) rig.with_trees();
  if (dice.flip()) rig.with_layer(1 + dice.below(4));
  if (dice.flip()) rig.with_gradients();
  static Bytes arena;  // a new one for each input would cost more than the calls
  rig.prepare(arena);
  return rig;
}

// Gives every T axis a new extent, or a batch axis: changes that no view accepts on its own.
void reshape_tokens(Rig& rig, Dice& dice) {
  const int64_t sequences = dice.flip() ? dice.number() : -1;
  const int64_t length = dice.number();
  const bool broadcast = dice.flip();
  gdn_call& call = rig.call;
  if (dice.flip()) call.cu_seqlens = {};
  for (gdn_view* view :
       {&call.q, &call.k, &call.v, &call.g, &call.beta, &call.o, &call.z, &call.parent_ids,
        &call.q_conv.output, &call.k_conv.output, &call.v_conv.output}) {
    if (view->rank < 1 || view->rank >= GDN_MAX_RANK) continue;
    view->shape[0] = length;
    if (broadcast) view->stride[0] = 0;
    if (sequences == -1) continue;
    std::copy_backward(view->shape, view->shape + view->rank, view->shape + view->rank + 1);
    std::copy_backward(view->stride, view->stride + view->rank, view->stride + view->rank + 1);
    view->shape[0] = sequences;
    view->stride[0] = static_cast<int64_t>(uint64_t(length) * uint64_t(view->stride[1]));
    ++view->rank;
  }
}

void spoil_view(gdn_view& view, const gdn_view& other, Dice& dice) {
  switch (dice.below(9)) {
    case 0:
      view = dice.flip() ? other : gdn_view{};
      break;
    case 1:
      view.shape[dice.below(GDN_MAX_RANK)] = dice.number();
      break;
    case 2:
      view.stride[dice.below(GDN_MAX_RANK)] = dice.number();
      break;
    case 3:
      view.rank = dice.below(9) - 2;
      break;
    case 4:
      view.dtype = dice.below(8) - 1;
      break;
    case 5:
      view.bytes -= std::min<size_t>(view.bytes, dice.byte());
      break;
    case 6: {
      const size_t offset = std::min<size_t>(other.bytes, dice.byte());
      view.data = static_cast<char*>(other.data) + offset;
      view.bytes = other.bytes - offset;
      break;
    }
    default:
      if (view.bytes >= sizeof(int64_t)) {
        const int64_t value = dice.number();
        std::memcpy(static_cast<char*>(view.data) + dice.below(view.bytes / 8) * 8, &value, 8);
      }
  }
}

void spoil(Rig& rig, const std::vector<NamedView>& views, Dice& dice) {
  gdn_call& call = rig.call;
  switch (dice.below(16)) {
    case 0:
      reshape_tokens(rig, dice);
      break;
    case 1:
      if (call.journal_bytes >= 8) {
        const int64_t value = dice.number();
        const int word = dice.below(call.journal_bytes / 8);
        std::memcpy(static_cast<char*>(call.journal) + word * 8, &value, 4 + dice.below(5));
      }
      break;
    case 2:
      call.journal_bytes -= std::min<size_t>(call.journal_bytes, dice.byte());
      break;
    case 3:
      (dice.flip() ? rig.context.share : rig.context.threads) = static_cast<int32_t>(dice.number());
      break;
    case 4:
      rig.context.workspace_bytes -= std::min<size_t>(rig.context.workspace_bytes, dice.byte());
      break;
    default: {
      gdn_view& view = *views[dice.below(views.size())].view;
      spoil_view(view, gdn_view(*views[dice.below(views.size())].view), dice);
    }
  }
}

bool holds_output(const Rig& rig, const Bytes& buffer) {
  const auto holds = [&](const void* pointer) {
    return pointer >= buffer.data() && pointer < buffer.data() + buffer.size();
  };
  const gdn_call& call = rig.call;
  bool found = holds(call.journal) || holds(call.o.data) || holds(call.state_out.data) ||
               holds(call.snapshots.data);
  for (const gdn_conv* conv : {&call.q_conv, &call.k_conv, &call.v_conv}) {
    found |=
        holds(conv->history_out.data) || holds(conv->snapshots.data) || holds(conv->output.data);
  }
  for (const gdn_view* gradient = &call.d_q; gradient <= &call.d_dt_bias; ++gradient) {
    found |= holds(gradient->data);
  }
  return found;
}

void perform_and_judge(Rig& rig, Operation operation) {
  // Broadcasting makes valid calls of any length. Those are checked up to the workspace.
  gdnkit::Limits limits;
  const bool sized = gdn_limits_cover(&limits, &rig.call) == GDN_OK;
  const size_t workspace_bytes = rig.context.workspace_bytes;
  if (sized && limits.tokens > 300) rig.context.workspace_bytes = 0;

  const std::vector<Bytes> before = rig.memory();
  const gdn_status status = rig.perform(operation);
  rig.context.workspace_bytes = workspace_bytes;
  require(status == GDN_OK || status == GDN_INVALID_ARGUMENT, "a CPU call has two outcomes");
  require(status == GDN_OK || std::strstr(gdn_last_error(), "expected") != nullptr,
          "a refusal says what was expected");
  for (size_t i = 0; i < before.size(); ++i) {
    const Bytes& after = rig.memory()[i];
    const bool kept =
        after.empty() || std::memcmp(after.data(), before[i].data(), after.size()) == 0;
    require(kept || (status == GDN_OK && holds_output(rig, after)), "only outputs are written");
  }
}

void fuzz_calls(Dice& dice) {
  Rig rig = valid_rig(dice);
  const std::vector<NamedView> views = rig.views();
  for (int round = 0; round < 3; ++round) {
    for (int count = dice.below(6); count > 0; --count) spoil(rig, views, dice);
    const bool backward = rig.call.d_q.rank != 0 && dice.flip();
    perform_and_judge(rig,
                      backward ? gdn_backward : kOperations[dice.below(std::size(kOperations))]);
  }
  gdn_view part;
  gdn_split_qkv(rig.plan->get(), views[dice.below(views.size())].view, dice.below(6) - 1, &part,
                &part, &part);
}

void fuzz_plans(Dice& dice) {
  gdnkit::Config config = Rig(1, 1, 1, 1).config;
  for (int32_t* field : {&config.key_heads, &config.value_heads, &config.key_dim, &config.value_dim,
                         &config.precision, &config.gate, &config.conv_width}) {
    if (dice.flip()) *field = static_cast<int32_t>(dice.number());
  }
  const std::string name = dice.flip() ? dice.text() : dice.flip() ? "scale" : "conv_width";
  gdn_config_set(&config, name.c_str(), dice.text().c_str());
  config.struct_size -= dice.flip() ? dice.below(sizeof config) : 0;
  gdn_plan* plan = nullptr;
  if (gdn_plan_create(&config, &plan) != GDN_OK) return;

  const gdn_limits limits{sizeof limits,   dice.number(), dice.number(), dice.number(),
                          dice.byte() * 5, dice.below(3), dice.number(), dice.below(3)};
  size_t bytes = 0;
  gdn_workspace_size(plan, &limits, &bytes);
  gdn_journal_size(plan, &limits, &bytes);
  gdn_slot_size(plan, dice.below(3), dice.below(19) - 1, &bytes);
  gdnkit::KernelInfo info;
  gdn_kernel_for(plan, dice.number(), &info);
  gdn_view fused{&bytes, SIZE_MAX, GDN_F16, 2, {dice.number(), 3}, {dice.number(), dice.number()}};
  gdn_split_qkv(plan, &fused, 1, &fused, &fused, &fused);
  gdn_plan_destroy(plan);
}

}  // namespace
}  // namespace api_test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  api_test::Dice dice(data, size);
  if (dice.below(8) == 7) {
    api_test::fuzz_plans(dice);
  } else {
    api_test::fuzz_calls(dice);
  }
  return 0;
}
