// Loads a few tokens' inputs into shared memory as fp32, with every option applied.
#pragma once

#include "gpu/recurrent/patch.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kStagedTokens = 8;

// Offsets, in floats, within one staged token.
struct StagedLayout {
  int query = 0, key, decay, values, beta, size;

  GDN_HOST_DEVICE StagedLayout(const Options& options, const PatchShape& shape)
      : key(shape.padded_keys()),
        decay(2 * key),
        values(decay + (options.per_channel_gate ? key : kQuad)),
        beta(values + shape.block_values),
        size(beta + kQuad) {}
};

class Staging {
 public:
  GDN_DEVICE Staging(const Job& job, const Block& block, const PatchPlace& place, float* memory)
      : job_(job),
        problem_(job.problem),
        options_(job.problem.options),
        block_(block),
        place_(place),
        layout_(options_, place.shape),
        memory_(memory) {}

  // `token_at(i)` is the i-th of `count` tokens, counted through the batch. A verify's keys and
  // decays go to the journal on the way.
  template <class TokenAt>
  GDN_DEVICE void fill(int count, TokenAt token_at) const {
    fill_queries_and_keys(count, token_at);
    fill_values(count, token_at);
    fill_gates(count, token_at);
  }

  [[nodiscard]] GDN_DEVICE KeySlice query(int i) const { return slice(i, layout_.query); }
  [[nodiscard]] GDN_DEVICE KeySlice key(int i) const { return slice(i, layout_.key); }
  [[nodiscard]] GDN_DEVICE KeySlice decay(int i) const {
    return options_.per_channel_gate ? slice(i, layout_.decay) : repeated(*at(i, layout_.decay));
  }
  [[nodiscard]] GDN_DEVICE Quad values(int i) const {
    return load_floats<kQuad>(at(i, layout_.values + place_.group * kQuad));
  }
  [[nodiscard]] GDN_DEVICE float beta(int i) const { return *at(i, layout_.beta); }

 private:
  [[nodiscard]] GDN_DEVICE float* at(int i, int offset) const {
    return memory_ + i * layout_.size + offset;
  }

  [[nodiscard]] GDN_DEVICE KeySlice slice(int i, int offset) const {
    KeySlice keys;
    GDN_UNROLL
    for (int quad = 0; quad < kKeyQuads; ++quad) {
      keys[quad] = load_floats<kQuad>(at(i, offset + place_.first_key(quad)));
    }
    return keys;
  }

  [[nodiscard]] GDN_DEVICE bool keeps_journal() const {
    return job_.writes_journal() && place_.first_block_value == 0;
  }

  // A group of lanes takes a row, so the l2norm adds in an order that depends on K alone.
  template <class TokenAt>
  GDN_DEVICE void fill_queries_and_keys(int count, TokenAt token_at) const {
    const int key_head = options_.key_head_of(place_.head);
    const int subwarp_groups = kSubwarp / place_.shape.key_lanes;
    const int in_subwarp = place_.group % subwarp_groups;
    const int block_groups = place_.shape.block_values / kQuad;
    GDN_NO_UNROLL
    for (int row = place_.group; row - in_subwarp < 2 * count; row += block_groups) {
      const Qkv qkv = row % 2 == 0 ? kQuery : kKey;
      const bool present = row < 2 * count;  // the others only take part in the shuffles
      const int64_t token = token_at(present ? row / 2 : 0);
      KeySlice x = place_.load_keys(
          token_plane(problem_.input(qkv), place_.sequence, token, 1, key_head, options_.key_dim));
      x = scaled(x, row_factor(options_, qkv, x, place_.lanes));
      if (!present) continue;
      float* staged = at(row / 2, qkv == kQuery ? layout_.query : layout_.key);
      GDN_UNROLL
      for (int i = 0; i < kKeyQuads; ++i) store_floats(staged + place_.first_key(i), x[i]);
      if (qkv == kKey && keeps_journal() && leads_group(options_, place_.head)) {
        float* key = job_.new_journal().key(key_head, token);
        place_.store_keys(dense_plane(key, 1, options_.key_dim), x);
      }
    }
  }

  // In a decode the first warp waits for q and k, so values and gates start at the other end.
  template <class TokenAt>
  GDN_DEVICE void fill_values(int count, TokenAt token_at) const {
    const int quads = place_.shape.block_values / kQuad;
    const int first = (block_.thread + block_.threads / 2) % block_.threads;
    GDN_NO_UNROLL
    for (int item = first; item < count * quads; item += block_.threads) {
      const int i = item / quads;
      const int column = item % quads * kQuad;
      const Plane row =
          token_plane(problem_.v, place_.sequence, token_at(i), 1, place_.head, options_.value_dim);
      store_floats(at(i, layout_.values + column),
                   load_run<kQuad>(row, {0, place_.first_block_value + column}));
    }
  }

  template <class TokenAt>
  GDN_DEVICE void fill_gates(int count, TokenAt token_at) const {
    const int width = options_.per_channel_gate ? place_.shape.padded_keys() : 1;
    GDN_NO_UNROLL
    for (int item = block_.threads - 1 - block_.thread; item < count * width;
         item += block_.threads) {
      const int i = item / width;
      const int channel = item % width;
      const int64_t token = token_at(i);
      if (channel == 0) {
        *at(i, layout_.beta) = beta_of(problem_, place_.sequence, token, place_.head);
      }
      float decay = 1;
      if (channel < options_.key_dim) {
        decay = decay_of(problem_, place_.sequence, token, place_.head, channel);
        if (keeps_journal()) job_.new_journal().decay(place_.head, token)[channel] = decay;
      }
      *at(i, layout_.decay + channel) = decay;
    }
  }

  const Job& job_;
  const Problem& problem_;
  const Options& options_;
  const Block& block_;
  const PatchPlace& place_;
  StagedLayout layout_;
  float* memory_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
