// The one or two launches of a decode.
#pragma once

#include "core/operands.hpp"
#include "gpu/decode/step.hpp"
#include "gpu/decode/tail.hpp"
#include "gpu/queue.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// Whatever fails this runs on the recurrent kernel, with the same bits.
inline bool is_plain_decode(const Problem& problem) {
  const Options& options = problem.options;
  if (problem.longest != 1 || problem.has_drafts() || problem.snapshot_count > 0 ||
      !has_fixed_heads(options) || options.conv_width > kTapGroup) {
    return false;
  }
  bool fits = true;
  for (const Tensor* states : {&problem.state_in, &problem.state_out}) {
    fits = fits && (!*states || (states->is_compact() == problem.has_compact_states() &&
                                 has_packed_states(*states, options)));
  }
  for (const Operand& operand : kOperands) {
    const Tensor& tensor = operand.tensor(problem);
    fits = fits && (!tensor || View::can_hold(tensor, options));
  }
  return fits;
}

// The widest blocks that leave over half of the multiprocessors with one.
inline PatchShape decode_shape(const Problem& problem, const DeviceTraits& device,
                               const GpuTuning& tuning) {
  for (int threads = PatchShape::kMaxThreads;; threads /= 2) {
    const PatchShape shape(Heads::of<kFixedDim>(problem.options), threads);
    const bool suits =
        tuning.decode_values > 0
            ? shape.block_values <= tuning.decode_values
            : 2 * shape.blocks(problem.sequences, problem.options) > device.multiprocessors;
    if (suits || threads == kSubwarp) return shape;
  }
}

// `unnormalized` is absent if there is no norm to apply.
template <class Runtime>
void launch_decode(Queue<Runtime>& queue, const Problem& problem, const PatchShape& shape,
                   const SelfCheck& check, const Tensor& unnormalized) {
  const Options& options = problem.options;
  const auto input = [&](Qkv qkv) {
    const auto view = [&](const Tensor& tensor) {
      return qkv == kValue ? View(tensor) : View::by_value_head(tensor, options);
    };
    const Conv& conv = problem.conv[qkv];
    return DecodeArguments::Input{view(problem.input(qkv)), view(conv.history_in),
                                  view(conv.weight), view(conv.bias)};
  };
  const DecodeArguments step = {.options = options,
                                .check = check,
                                .inputs = {input(kQuery), input(kKey), input(kValue)},
                                .g = View(problem.g),
                                .beta = View(problem.beta),
                                .dt_bias = View(problem.dt_bias),
                                .A_log = View(problem.A_log),
                                .o = View(unnormalized ? unnormalized : problem.o),
                                .state_in = problem.state_in,
                                .state_out = problem.state_out,
                                .patch_threads = shape.threads};
  using Kv = DecodeKernel<GDN_STATE_LAYOUT_KV>;
  const Grid grid = {check.blocks(), Kv::kMaxThreads, sizeof(Kv::Shared)};
  if (problem.has_compact_states()) {
    queue.template run<DecodeKernel<GDN_STATE_LAYOUT_KV, true>>(step, grid);
  } else if (options.state_layout == GDN_STATE_LAYOUT_KV) {
    queue.template run<Kv>(step, grid);
  } else {
    queue.template run<DecodeKernel<GDN_STATE_LAYOUT_VK>>(step, grid);
  }

  const auto history = [&](Qkv qkv) {
    const Conv& conv = problem.conv[qkv];
    return DecodeTailKernel::Arguments::History{View(problem.input(qkv)), View(conv.history_in),
                                                View(conv.history_out)};
  };
  const bool moves_keys = problem.conv[kQuery].history_out || problem.conv[kKey].history_out;
  if (!moves_keys && !problem.conv[kValue].history_out && !unnormalized) return;
  const int first_head = moves_keys ? 0 : 2 * options.key_heads;
  const DecodeTailKernel::Arguments tail = {
      .options = options,
      .entries = check.entries,
      .first_head = first_head,
      .heads = QkvHead::count(options) - first_head,
      .histories = {history(kQuery), history(kKey), history(kValue)},
      .unnormalized = reinterpret_cast<float*>(unnormalized.data),
      .z = View(problem.z),
      .weight = View(problem.norm_weight),
      .o = View(problem.o)};
  queue.template run<DecodeTailKernel>(
      tail, {problem.sequences * tail.heads, DecodeTailKernel::kMaxThreads});
}

}  // namespace gdn::gpu::GDN_PLATFORM
