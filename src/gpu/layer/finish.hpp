// Ends a pass of the recurrent kernel with the gated norm, and the last one with the histories of
// every sequence. The two are independent, and share a launch. It is also all of gdn_normalize.
#pragma once

#include "gpu/layer/history.hpp"
#include "gpu/layer/normalize.hpp"
#include "gpu/recurrent/token_pass.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct FinishArguments {
  Options options;
  Schedule schedule;  // without entries, each sequence has `length` tokens
  int64_t length;
  TokenPass tokens;
  GatedNorm norm;
  int strips;  // blocks for each head of a sequence, which take its chunks in turn; 0: no norm
  Histories histories;

  [[nodiscard]] GDN_HOST_DEVICE int64_t norm_blocks() const {
    return schedule.sequences * options.value_heads * strips;
  }

  [[nodiscard]] Grid grid(bool with_histories) const {
    const int heads = with_histories && histories.are_wanted() ? QkvHead::count(options) : 0;
    return {norm_blocks() + schedule.sequences * heads, kRowThreads};
  }

  [[nodiscard]] bool suits_fixed_heads() const {
    return has_fixed_heads(options) && norm.has_packed_rows();
  }
};

template <int kDim>
struct FinishKernel {
  using Arguments = FinishArguments;
  static constexpr int kMaxThreads = kRowThreads;
  static constexpr int kMinBlocks = kDim == kAnyDim ? 3 : 4;

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const Options& options = args.options;
    const Heads heads = Heads::of<kDim>(options);
    if (block.index >= args.norm_blocks()) {
      const auto [n, index] = divide(block.index - args.norm_blocks(), QkvHead::count(options));
      const Entry& entry = args.schedule.entries[n];
      if (entry.faults == 0)
        args.histories.write(entry, QkvHead::at(options, index), options, heads, block);
      return;
    }

    const auto [strips, head] = divide(block.index, options.value_heads);
    const auto [n, strip] = divide(strips, args.strips);
    Entry entry = {{n, n * args.length, args.length}, 0};
    if (args.schedule.entries != nullptr) entry = args.schedule.entries[n];
    if (entry.faults != 0 || args.schedule.takes_chunks(entry.sequence.length)) return;
    const Stretch stretch = args.tokens.stretch_of(entry.sequence);
    GDN_NO_UNROLL
    for (int64_t first = stretch.begin + strip * kChunk; first < stretch.end;
         first += args.strips * kChunk) {
      const int64_t start = entry.sequence.start + first;
      args.norm.apply(n, start, static_cast<int>(lesser<int64_t>(kChunk, stretch.end - first)),
                      start - args.tokens.pass.first, head, options, heads, block);
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
