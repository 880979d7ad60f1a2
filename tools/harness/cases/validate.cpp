// Case::validate. The library checks calls too, but it cannot speak in a case file's names, and by
// then the outputs have been allocated.
#include <algorithm>

#include "harness/cases/case.hpp"
#include "harness/cases/operands.hpp"
#include "harness/cases/spelling.hpp"
#include "harness/system/process.hpp"

namespace harness {
namespace {

std::string str(int64_t number) { return std::to_string(number); }

[[noreturn]] void refuse_shape(const std::string& name, const Tensor& tensor,
                               const std::string& expected) {
  throw BadInput(name + " has shape " + to_string(tensor.shape()) + ", expected " + expected);
}

void check_name(const std::string& name, const std::vector<std::string>& names) {
  if (std::count(names.begin(), names.end(), name) != 0) return;
  throw BadInput("unknown tensor " + quote(name) + "; " + suggest(name, names));
}

void check_rank(const Case& c, const std::string& name, int rank, const char* letters) {
  if (c.has(name) && c[name].rank() != rank) refuse_shape(name, c[name], letters);
}

void check_extent(const Case& c, const std::string& name, int axis, const std::string& what,
                  int64_t limit) {
  const int64_t extent = c[name].shape()[axis];
  if (extent < 1 || extent > limit) refuse_shape(name, c[name], what + " from 1 to " + str(limit));
}

// The tensors from which the sizes are read.
void check_sizes(const Case& c) {
  check_rank(c, "q", 3, "[T, Hk, K]");
  check_rank(c, "v", 3, "[T, Hv, V]");
  check_rank(c, "cu_seqlens", 1, "[N + 1]");
  check_rank(c, "snapshot_at", 1, "[M]");
  check_rank(c, "conv_weight", 2, "[C, W]");
  check_extent(c, "q", 1, "key heads", GDN_MAX_HEADS);
  check_extent(c, "q", 2, "K", GDN_MAX_HEAD_DIM);
  check_extent(c, "v", 1, "value heads", GDN_MAX_HEADS);
  check_extent(c, "v", 2, "V", GDN_MAX_HEAD_DIM);
  if (c.has("conv_weight")) check_extent(c, "conv_weight", 1, "W", GDN_MAX_CONV_WIDTH);
  const Sizes s = c.sizes();
  if (s.sequences < 0) refuse_shape("cu_seqlens", c["cu_seqlens"], "[N + 1]");
  if (s.value_heads % s.key_heads != 0) {
    refuse_shape("v", c["v"], "a multiple of q's " + str(s.key_heads) + " heads");
  }
}

void check_shapes(const Case& c) {
  for (const std::string& name : input_names()) {
    if (!c.has(name)) continue;
    std::string expected;
    bool fits = false;
    for (const auto& [extents, letters] : allowed_shapes(c, name)) {
      fits = fits || c[name].shape() == extents;
      expected += (expected.empty() ? "" : " or ") + letters + " = " + to_string(extents);
    }
    if (name == "initial_state" || name == "d_final_state") {
      const bool vk = c.config().state_layout == GDN_STATE_LAYOUT_VK;
      expected += vk ? " with state_layout=vk" : " with state_layout=kv";
    }
    if (!fits) refuse_shape(name, c[name], expected);
  }
}

// A tensor that would be ignored is as likely a mistake as one that is missing.
void check_presence(const Case& c) {
  const auto need = [&](bool needed, const std::string& name, const std::string& by) {
    if (needed && !c.has(name))
      throw BadInput("tensor " + name + " is missing; " + by + " needs it");
  };
  const gdnkit::Config config = c.config();
  for (const std::string name : {"A_log", "dt_bias"}) {
    need(c.has(name), "g", name);
    if (c.has(name) && config.gate == GDN_GATE_LOG) {
      throw BadInput(name + " is given but gate is log, expected gate=softplus or gate=bounded");
    }
  }
  need(config.gate != GDN_GATE_LOG && c.has("g"), "A_log", "a softplus or bounded gate");
  for (const char* name : {"conv_bias", "initial_history"}) need(c.has(name), "conv_weight", name);
  need(config.conv_width != 0, "conv_weight", "conv_width");
  if (config.conv_width != c.sizes().conv_width) {
    refuse_shape("conv_weight", c["conv_weight"], "conv_width=" + str(config.conv_width) + " taps");
  }
  need(config.gated_norm != 0 || c.has("norm_weight"), "z", "the gated norm");
  need(c.has("z"), "norm_weight", "the gated norm");
  if (c.has("z") && config.gated_norm == 0) throw BadInput("z is given but gated_norm is false");
  for (const std::string name :
       {"parent_ids", "snapshot_at", "last_accepted", "conv_weight", "z"}) {
    if (!c.has_gradients() || !c.has(name)) continue;
    throw BadInput(name + " is given with a gradient, which only the plain recurrence has");
  }
}

void check_index(const Case& c, const char* name, int64_t at, int64_t low, int64_t high) {
  const int64_t value = c[name].index(at);
  if (value >= low && value <= high) return;
  std::string expected = str(low) + " to " + str(high);
  if (low >= high) expected = low == high ? str(low) : "none, as there are no tokens";
  throw BadInput(name + ("[" + str(at)) + "] is " + str(value) + ", expected " + expected);
}

void check_indices(const Case& c) {
  const Sizes s = c.sizes();
  const Indices offsets = c.offsets();
  if (c.has("cu_seqlens")) {
    check_index(c, "cu_seqlens", 0, 0, 0);
    for (int64_t n = 1; n <= s.sequences; ++n) {
      check_index(c, "cu_seqlens", n, offsets[n - 1], s.tokens);
    }
  }
  for (int64_t m = 0; m < s.snapshots; ++m) check_index(c, "snapshot_at", m, 0, offsets.back() - 1);
  const bool tree = c.has("parent_ids");
  const bool commits = c.has("last_accepted");
  for (int64_t n = 0; (tree || commits) && n < s.sequences; ++n) {
    const int64_t length = offsets[n + 1] - offsets[n];
    if (length > GDN_MAX_DRAFTS) {
      throw BadInput("sequence " + str(n) + " has " + str(length) + " tokens, expected at most " +
                     str(GDN_MAX_DRAFTS) + " with " + (tree ? "parent_ids" : "last_accepted"));
    }
    if (commits) check_index(c, "last_accepted", n, -1, length - 1);
    for (int64_t t = 0; tree && t < length; ++t) {
      check_index(c, "parent_ids", offsets[n] + t, -1, t - 1);
    }
  }
}

// A few bytes of cu_seqlens or snapshot_at can ask for terabytes of states.
void check_output_size(const Case& c) {
  constexpr double kMiB = 1 << 20;
  double limit = 1024 * kMiB;
  for (const auto& input : c.inputs) limit += 256 * static_cast<double>(input.second.bytes());
  limit = std::min(limit, static_cast<double>(physical_memory_bytes()) / 4);
  for (const auto& [name, shape] : c.output_shapes()) {
    const double bytes = 4 * static_cast<double>(element_count(shape));
    if (bytes <= limit) continue;
    const char* cause = name == "o"                 ? "v"
                        : name.starts_with("final") ? "cu_seqlens"
                                                    : "snapshot_at";
    throw BadInput(cause + (" makes " + name) + " too large: " + to_string(shape) + " takes " +
                   str(static_cast<int64_t>(bytes / kMiB)) + " MiB, expected at most " +
                   str(static_cast<int64_t>(limit / kMiB)));
  }
}

void check_answers(const Case& c) {
  const auto shapes = c.output_shapes();
  for (const auto& [output, tensor] : c.expected) {
    check_name(output, output_names());
    const std::string name = "expect." + output;
    check_type(name, tensor.dtype());
    const auto shape = shapes.find(output);
    if (shape == shapes.end()) throw BadInput(name + " is given but the case has no such output");
    if (tensor.shape() != shape->second) refuse_shape(name, tensor, to_string(shape->second));
  }
}

}  // namespace

void Case::validate() const {
  for (const auto& [name, tensor] : inputs) {
    check_name(name, input_names());
    check_type(name, tensor.dtype());
  }
  for (const std::string name : {"q", "k", "v", "beta"}) {
    if (!has(name)) throw BadInput("tensor " + name + " is missing");
  }
  check_sizes(*this);
  check_presence(*this);
  check_shapes(*this);
  check_indices(*this);
  check_output_size(*this);
  check_answers(*this);
}

}  // namespace harness
