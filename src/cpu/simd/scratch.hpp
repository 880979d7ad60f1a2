// A share's working memory.
#pragma once

#include "cpu/simd/vector.hpp"

namespace gdn::cpu::GDN_ISA {

// Floats between a tile's rows. As a constant it turns row addresses into displacements, and with
// heads of 128 this one spreads the rows evenly over the first-level cache's sets.
constexpr int kPitch = GDN_MAX_HEAD_DIM + 128;
constexpr int kPaddedTokens = padded(kChunkTokens);

// Rows of whole vectors, in a buffer or in the caller's memory.
struct Matrix {
  float* data = nullptr;
  int64_t pitch = 0;

  [[nodiscard]] float* row(int index) const { return data + index * pitch; }
};

// A few tokens of one value head in fp32, with every option applied. The algorithms see only this.
struct alignas(64) Tile {
  float key_query[2 * kChunkTokens][kPitch];  // k and scaled q of each token, in turn
  float decay[kChunkTokens][kPitch];          // exp(g) by key channel; a scalar gate is repeated
  float u[kChunkTokens][kPitch];
  float output_copy[kChunkTokens][kPitch];
  float beta[kPaddedTokens];
  Matrix value;   // the caller's rows, or a copy in `u`
  Matrix output;  // the caller's rows, or `output_copy`
  int tokens;
  int key_dim;  // this and `columns` are padded to whole vectors
  int columns;

  float* key(int t) { return key_query[2 * t]; }
  float* query(int t) { return key_query[2 * t + 1]; }
};

// What a token's u and o take from an earlier token's u: its k and q times that token's decayed k.
struct Coupling {
  float key, query;
};

constexpr int kChunkPairs = kChunkTokens * (kChunkTokens + 1) / 2;

struct alignas(64) Buffers {
  Tile tile;
  float decayed[2 * kChunkTokens][kPitch];  // key_query times the decay since the incoming state

  float carried[kChunkTokens][kPitch];  // each k times the decay up to a later token
  float total_decay[kPitch];
  float recalled[2][kPitch];
  float staging[std::max(kLanes, kChunkTokens + GDN_MAX_CONV_WIDTH)][kPitch];
  float history[GDN_MAX_CONV_WIDTH][kPitch];
  Vec partial_products[padded(2 * kChunkPairs)];
  Coupling products[padded(2 * kChunkPairs) / 2];  // before any scalar decay; shared by a group
  Coupling couplings[kChunkPairs];
  Prefetcher prefetcher;
};

struct DraftBuffers {
  TreeOrder order;
  int16_t paths[kChunkTokens][GDN_MAX_DRAFTS];
  Coupling couplings[kChunkTokens][GDN_MAX_DRAFTS];
};

// One vector of padding keeps a column of a state from crowding into a few cache sets.
constexpr int state_pitch(int inner) { return padded(inner) + 16; }

class Scratch {
 public:
  Scratch(std::byte* base, const Options& options) : base_(base) {
    const int key_dim = padded(options.key_dim);
    const int value_dim = padded(options.value_dim);
    state_bytes_ =
        floats(std::max(key_dim * state_pitch(value_dim), value_dim * state_pitch(key_dim)));
    taps_bytes_ = floats((options.conv_width + 1) * std::max(key_dim, value_dim));
    const size_t trail_bytes = floats(GDN_MAX_DRAFTS * (2 * key_dim + value_dim));

    taps_ = sizeof(Buffers);
    states_ = taps_ + (kValue + kMaxTaskHeads) * taps_bytes_;
    drafts_ = states_ + (kMaxTaskHeads + 1) * state_bytes_;
    tree_ = drafts_ + round_up<size_t>(sizeof(DraftBuffers), 64);
    end_ = tree_ + std::max(trail_bytes, TreeOrder::kLevels * state_bytes_);
  }

  [[nodiscard]] size_t bytes(bool drafts) const { return drafts ? end_ : drafts_; }

  [[nodiscard]] Buffers& buffers() const { return *at<Buffers>(0); }
  [[nodiscard]] float* taps(Qkv qkv, int member) const {
    return at<float>(taps_ + (qkv + member) * taps_bytes_);
  }
  [[nodiscard]] float* state(int member) const {
    return at<float>(states_ + member * state_bytes_);
  }
  [[nodiscard]] float* spare_state() const { return state(kMaxTaskHeads); }

  // These exist only with drafts. A tree uses either the trail or the levels.
  [[nodiscard]] DraftBuffers& drafts() const { return *at<DraftBuffers>(drafts_); }
  [[nodiscard]] float* trail() const { return at<float>(tree_); }
  [[nodiscard]] float* level(int index) const { return at<float>(tree_ + index * state_bytes_); }

 private:
  static size_t floats(int count) { return round_up<size_t>(count * sizeof(float), 64); }

  template <class T>
  [[nodiscard]] T* at(size_t offset) const {
    return reinterpret_cast<T*>(base_ + offset);
  }

  std::byte* base_;
  size_t state_bytes_, taps_bytes_;
  size_t taps_, states_, drafts_, tree_, end_;
};

}  // namespace gdn::cpu::GDN_ISA
