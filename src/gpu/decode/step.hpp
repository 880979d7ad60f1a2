// At most one token for each sequence, with heads of 128: a server's step. It checks the indices,
// convolves and updates the state in one launch, with all its loads in flight at once. The result
// has the recurrent kernel's bits.
#pragma once

#include "gpu/check/self_check.hpp"
#include "gpu/decode/view.hpp"
#include "gpu/layer/channel_filter.hpp"
#include "gpu/recurrent/compact_patch.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct DecodeArguments {
  struct Input {
    View token, history, weight, bias;
  };

  Options options;
  SelfCheck check;
  Input inputs[kQkvCount];  // by value head
  View g, beta, dt_bias, A_log;
  View o;  // before any norm
  Tensor state_in, state_out;
  int patch_threads;  // the others only help to fetch the token
};

// With kCompact both buffers are compact or absent, and the layout only arranges the lanes.
template <gdn_state_layout kLayout, bool kCompact = false>
struct DecodeKernel {
  using Arguments = DecodeArguments;
  static constexpr int kMaxThreads = kFixedDim;
  static constexpr int kMinBlocks = 4;

  struct alignas(16) Shared {
    float inputs[kQkvCount][kFixedDim];
    float decay[kFixedDim];
    SelfCheck::Room check;
  };

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const Options& options = args.options;
    if (args.check.zeroes_padding(options, block)) return;
    const PatchShape shape(Heads::of<kFixedDim>(options), args.patch_threads);
    const PatchPlace place(shape, options.value_heads, kLayout, block);
    const bool holds_patch = block.thread < shape.threads;
    const Entry entry = args.check.open(place.sequence);
    const int64_t token = entry.sequence.length > 0 ? entry.sequence.start : -1;
    const int64_t slot = entry.sequence.read_slot;

    // Fetch. A thread takes its patch of the state, and one channel each of q, k, v and g.
    Patch patch;
    const bool expands = kCompact && holds_patch && args.state_in && slot >= 0;
    const auto source = [&] { return CompactPatch(place, args.state_in, slot); };
    CompactPatch::Fetching fetching = {};
    if (expands) {
      fetching = source().fetch(patch);
    } else {
      patch.load(place, args.state_in, holds_patch && !kCompact ? slot : -1);
    }
    const int head = place.head;
    const int channel = block.thread;
    const bool convolves = options.conv_width > 0;
    Array<TapGroup, kQkvCount> taps;
    Array<Fetched, kQkvCount> first_terms;  // the bias, or without a convolution the input itself
    GDN_UNROLL
    for (int qkv = 0; qkv < kQkvCount; ++qkv) {
      const Arguments::Input& input = args.inputs[qkv];
      const Strand newest = input.token.at(token, head, channel);
      first_terms[qkv] = (convolves ? input.bias.at(0, head, channel) : newest).fetch();
      if (!convolves) continue;
      const Window window = {newest, input.history.at(slot, head, channel), options.conv_width};
      taps[qkv] = {input.weight.at(0, head, channel), window, {}, 0, 0};
    }
    const Gates gates = {static_cast<bool>(args.g), args.dt_bias.at(0, head, channel).fetch(),
                         args.A_log.at(0, head, 0).fetch(), args.g.at(token, head, channel).fetch(),
                         args.beta.at(token, head, 0).fetch()};

    const int faults = args.check.survey(entry, block);  // while those loads are under way
    if (expands) source().prefetch_log(fetching, block);

    // Convolve, share the token, and agree on the verdict.
    auto& shared = block.shared_as<Shared>();
    GDN_UNROLL
    for (int qkv = 0; qkv < kQkvCount; ++qkv) {
      const float first = first_terms[qkv].value();
      shared.inputs[qkv][channel] =
          convolves ? activated(taps[qkv].added_to(first), options.conv_activation) : first;
    }
    shared.decay[channel] = gates.decay(options);
    const float beta = gates.strength(options);
    if (!args.check.settle(entry, faults, place.leads_sequence(), shared.check, block)) return;
    if (!holds_patch) return;
    if (expands) source().expand(patch, fetching);
    const int64_t write_slot = args.state_out ? entry.sequence.write_slot : -1;
    const int logged = fetching.logged + (token >= 0 ? 1 : 0);
    const bool appends = kCompact && may_append(args.state_in, args.state_out, slot, write_slot) &&
                         source().holds(logged);

    // Step, and read o = S^T q. The lanes of a group all have it, and four store a value each.
    if (token >= 0) {
      const auto staged = [&](Qkv qkv) {
        return place.normalized(place.staged_keys(shared.inputs[qkv]), qkv, options);
      };
      const Quad values = load_floats<kQuad>(shared.inputs[kValue] + place.first_value());
      const KeySlice key = staged(kKey);
      const Quad u = patch.step(place.staged_keys(shared.decay), key, values, beta, place.lanes);
      if (appends) source().append(fetching.logged, place.staged_keys(shared.decay), key, u);
      const Quad o = patch.read(staged(kQuery), place.lanes);
      const int own = place.key_lane;
      if (args.o && own < kQuad) {
        args.o.at(token, head, place.first_value() + own)
            .set(0, choose(own < 2, choose(own == 0, o[0], o[1]), choose(own == 2, o[2], o[3])));
      }
    }
    if (!kCompact) return patch.store(place, args.state_out, write_slot);
    if (appends) return source().set_count(logged);
    if (write_slot >= 0) CompactPatch(place, args.state_out, write_slot).rewrite(patch);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
