// What a layer's decode can do only when all blocks of the step are done: moving the histories on,
// which several of them read, and the gated norm, whose row several of them write. A block takes
// one head of q, k or v, and a thread a channel. The result has the bits of layer/finish.hpp.
#pragma once

#include "gpu/decode/view.hpp"
#include "gpu/layer/normalize.hpp"
#include "gpu/layer/window.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct DecodeTailKernel {
  static constexpr int kMaxThreads = kFixedDim;
  static constexpr int kMinBlocks = 8;

  struct Arguments {
    struct History {
      View token, in, out;
    };

    Options options;
    const Entry* entries;
    int first_head, heads;  // as QkvHead numbers them
    History histories[kQkvCount];
    float* unnormalized;  // [T, Hv, V]; null: there is no norm
    View z, weight, o;
  };

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const Options& options = args.options;
    const auto [n, index] = divide(block.index, args.heads);
    const auto [qkv, head] = QkvHead::at(options, args.first_head + index);
    const int channel = block.thread;
    const Entry entry = args.entries[n];
    if (entry.faults != 0) return;
    const Sequence& sequence = entry.sequence;
    const int64_t token = sequence.length > 0 ? sequence.start : -1;

    const bool normalizes = args.unnormalized != nullptr && qkv == kValue && token >= 0;
    const auto row = [&, head = head] {
      return as_global(args.unnormalized) + (token * options.value_heads + head) * kFixedDim;
    };
    Fetched z, weight;
    if (normalizes) {
      prefetch(row() + channel);
      z = args.z.at(token, head, channel).fetch();
      weight = args.weight.at(0, head, channel).fetch();
    }

    const Arguments::History& history = args.histories[qkv];
    const Window window = {history.token.at(token, head, channel),
                           history.in.at(sequence.read_slot, head, channel), options.conv_width};
    window.store_history(history.out.at(sequence.write_slot, head, channel), {},
                         sequence.length - 1);
    if (!normalizes) return;

    RowSlice part;
    RowPlace{channel}.for_each_in(row(), [&](int run, int i, float x) { part[run][i] = x; });
    MeanSquare squares;
    squares.add(part);
    const float scaled =
        row()[channel] * squares.inverse_root(kFixedDim, options.norm_eps) * weight.value();
    args.o.at(token, head, channel).set(0, scaled * activated(z.value(), options.norm_activation));
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
