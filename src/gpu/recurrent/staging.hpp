// Loads a few tokens' inputs into shared memory as fp32, convolved and with every option applied.
#pragma once

#include "gpu/layer/channel_filter.hpp"
#include "gpu/recurrent/arguments.hpp"
#include "gpu/recurrent/patch.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kStagedTokens = 8;

// Offsets, in floats, within one staged token.
struct StagedLayout {
  int query = 0, key, values, decay, beta, size;

  GDN_HOST_DEVICE StagedLayout(const Options& options, const PatchShape& shape)
      : key(shape.padded_keys()),
        values(2 * key),
        decay(values + shape.block_values),
        beta(decay + (options.per_channel_gate ? key : kQuad)),
        size(beta + kQuad) {}
};

// `position_at(i)` is the i-th of `count` tokens, each the parent of the next, counted from the
// sequence's start. What a verify keeps of them goes to the journal on the way.
class Staging {
 public:
  GDN_DEVICE Staging(const RecurrentArguments& args, const Block& block, const PatchPlace& place,
                     const Sequence& sequence, float* memory)
      : args_(args),
        source_(args.source),
        options_(args.source.options),
        block_(block),
        place_(place),
        sequence_(sequence),
        layout_(options_, place.shape),
        memory_(memory) {}

  // The whole block has to call it.
  template <class PositionAt>
  GDN_DEVICE void fill(int count, PositionAt position_at) const {
    fill_gates(count, position_at);
    if (options_.conv_width > 0) {
      convolve(count, position_at);
      barrier();
    } else {
      fill_values(count, position_at);
    }
    fill_queries_and_keys(count, position_at);
  }

  [[nodiscard]] GDN_DEVICE KeySlice query(int i) const {
    return place_.staged_keys(at(i, layout_.query));
  }
  [[nodiscard]] GDN_DEVICE KeySlice key(int i) const {
    return place_.staged_keys(at(i, layout_.key));
  }
  [[nodiscard]] GDN_DEVICE KeySlice decay(int i) const {
    return options_.per_channel_gate ? place_.staged_keys(at(i, layout_.decay))
                                     : repeated(*at(i, layout_.decay));
  }
  [[nodiscard]] GDN_DEVICE Quad values(int i) const {
    return load_floats<kQuad>(at(i, layout_.values + place_.group * kQuad));
  }
  [[nodiscard]] GDN_DEVICE float beta(int i) const { return *at(i, layout_.beta); }

 private:
  [[nodiscard]] GDN_DEVICE float* at(int i, int offset) const {
    return memory_ + i * layout_.size + offset;
  }

  // Opaque, or every address that follows from it is kept in registers beside the state.
  [[nodiscard]] GDN_DEVICE int thread() const { return opaque(block_.thread); }
  [[nodiscard]] GDN_DEVICE int key_head() const { return key_head_of(options_, place_.head); }
  [[nodiscard]] GDN_DEVICE const Heads& heads() const { return place_.shape.heads; }
  [[nodiscard]] GDN_DEVICE bool journals_gates() const {
    return args_.journal && place_.first_block_value == 0;
  }
  [[nodiscard]] GDN_DEVICE bool journals_keys() const {
    return journals_gates() && leads_group(options_, place_.head);
  }

  template <class PositionAt>
  GDN_DEVICE void convolve(int count, PositionAt position_at) const {
    GDN_NO_UNROLL
    for (int offset = thread(); offset < layout_.decay; offset += block_.threads) {
      const bool is_value = offset >= layout_.values;
      const QkvHead where = {is_value               ? kValue
                             : offset < layout_.key ? kQuery
                                                    : kKey,
                             is_value ? place_.head : key_head()};
      const int channel = is_value ? place_.first_block_value + offset - layout_.values
                                   : offset & (layout_.key - 1);
      if (heads().fixed || channel < heads().dim(where.qkv)) {
        convolve_channel(where, channel, offset, count, position_at);
      } else {
        for (int i = 0; i < count; ++i) *at(i, offset) = 0;
      }
    }
  }

  template <class PositionAt>
  GDN_DEVICE void convolve_channel(QkvHead where, int channel, int offset, int count,
                                   PositionAt position_at) const {
    const int channels = heads().dim(where.qkv);
    const ConvInput& conv = source_.conv[where.qkv];
    const Window window = {
        token_strand(source_.inputs.input(where.qkv), sequence_, where.head, channel),
        tap_strand(conv.history, sequence_.read_slot, where.head, channel), options_.conv_width};
    const Strand weights = tap_strand(conv.weight, 0, where.head, channel);
    const Lineage lineage(args_.parents, sequence_.index, sequence_.start);
    const Fetched bias = parameter(conv.bias, where.head, channel);
    float* raw = nullptr;
    if (args_.journal && (where.qkv == kValue || journals_keys())) {
      raw = args_.journal.raw(where.qkv, where.head, sequence_.start) + channel;
    }
    const int oldest = (options_.conv_width - 1) / kTapGroup * kTapGroup;
    GDN_NO_UNROLL
    for (int back = oldest; back >= 0; back -= kTapGroup) {
      TapGroup taps(weights, window, lineage, position_at(0), back);
      GDN_NO_UNROLL
      for (int i = 0; i < count; ++i) {
        const bool more = i + 1 < count;
        const Fetched next =
            window.fetch(lineage.ancestor(position_at(more ? i + 1 : i), back), more);
        const float sum = taps.added_to(back == oldest ? bias.value() : *at(i, offset));
        *at(i, offset) = back == 0 ? activated(sum, options_.conv_activation) : sum;
        if (back == 0 && raw != nullptr) as_global(raw)[position_at(i) * channels] = taps.newest();
        taps.slide(next);
      }
    }
  }

  template <class PositionAt>
  GDN_DEVICE void fill_queries_and_keys(int count, PositionAt position_at) const {
    const int subwarp_groups = kSubwarp / place_.shape.key_lanes;
    const int in_subwarp = place_.group % subwarp_groups;
    const int block_groups = place_.shape.block_values / kQuad;
    GDN_NO_UNROLL
    for (int row = opaque(place_.group); row - in_subwarp < 2 * count; row += block_groups) {
      const Qkv qkv = row % 2 == 0 ? kQuery : kKey;
      const bool present = row < 2 * count;  // the others only take part in the shuffles
      const int64_t token = sequence_.start + position_at(present ? row / 2 : 0);
      float* staged = at(present ? row / 2 : 0, qkv == kQuery ? layout_.query : layout_.key);
      KeySlice x = {};
      if (present) {
        x = options_.conv_width > 0
                ? place_.staged_keys(staged)
                : place_.load_keys(heads().rows(source_.inputs.input(qkv), kKey, sequence_.index,
                                                token, 1, key_head()));
      }
      x = place_.normalized(x, qkv, options_);
      if (!present) continue;
      place_.stage_keys(staged, x);
      if (qkv == kKey && journals_keys()) {
        place_.store_keys(heads().row(args_.journal.key(key_head(), token), kKey), x);
      }
    }
  }

  // With few tokens the first warp takes q and k, so values and gates start at the other end.
  template <class PositionAt>
  GDN_DEVICE void fill_values(int count, PositionAt position_at) const {
    const int quads = place_.shape.block_values / kQuad;
    GDN_NO_UNROLL
    for (int item = thread() ^ block_.threads / 2; item < count * quads; item += block_.threads) {
      const int i = item / quads;
      const int column = item % quads * kQuad;
      const Plane row = heads().rows(source_.inputs.v, kValue, sequence_.index,
                                     sequence_.start + position_at(i), 1, place_.head);
      store_floats(at(i, layout_.values + column),
                   load_run<kQuad>(row, {0, place_.first_block_value + column}));
    }
  }

  template <class PositionAt>
  GDN_DEVICE void fill_gates(int count, PositionAt position_at) const {
    const int width = options_.per_channel_gate ? place_.shape.padded_keys() : 1;
    GDN_NO_UNROLL
    for (int item = block_.threads - 1 - thread(); item < count * width; item += block_.threads) {
      const int i = item / width;
      const int channel = item % width;
      float decay = 1;
      if (channel < heads().key_dim) {
        const int64_t token = sequence_.start + position_at(i);
        const Gates gates = Gates::of(source_, sequence_.index, token, place_.head, channel);
        if (channel == 0) *at(i, layout_.beta) = gates.strength(options_);
        decay = gates.decay(options_);
        if (journals_gates()) args_.journal.decay(place_.head, token)[channel] = decay;
      }
      *at(i, layout_.decay + channel) = decay;
    }
  }

  const RecurrentArguments& args_;
  const Source& source_;
  const Options& options_;
  const Block& block_;
  const PatchPlace& place_;
  const Sequence& sequence_;
  StagedLayout layout_;
  float* memory_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
