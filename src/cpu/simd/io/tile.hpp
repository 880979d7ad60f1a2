// The tile, through which tokens pass between the caller's tensors and the algorithms.
#pragma once

#include "cpu/simd/vectors/vector.hpp"

namespace gdn::cpu::GDN_ISA {

// Floats between a tile's rows. As a constant it turns row addresses into displacements, and with
// heads of 128 this one spreads the rows evenly over the first-level cache's sets.
constexpr int kPitch = GDN_MAX_HEAD_DIM + 128;
constexpr int kPaddedTokens = padded(kTileTokens);

// Rows of whole vectors, in a buffer or in the caller's memory.
template <class Element>
struct MatrixOf {
  Element* data = nullptr;
  int64_t pitch = 0;

  [[nodiscard]] Element* row(int index) const { return data + index * pitch; }
};

using Matrix = MatrixOf<float>;

// Rows of a buffer, kPitch floats apart.
using ConstRows = const float (*)[kPitch];

// A few tokens of one value head in fp32, with every option applied. The algorithms see only this.
struct alignas(64) Tile {
  float key_query[2 * kTileTokens][kPitch];  // k and scaled q of each token, in turn
  float decay[kTileTokens][kPitch];          // exp(g) by key channel; a scalar gate may be repeated
  float u[kTileTokens][kPitch];
  float output_copy[kTileTokens][kPitch];
  float beta[kPaddedTokens];
  Matrix value;   // the caller's rows, or a copy in `u`
  Matrix output;  // the caller's rows, or `output_copy`
  int tokens;
  int most_tokens;  // in a step of the kernel that is running
  int key_dim;      // this and `columns` are padded to whole vectors
  int columns;

  float* key(int t) { return key_query[2 * t]; }
  float* query(int t) { return key_query[2 * t + 1]; }
};

// What a CompactState computes on its way.
struct alignas(64) CompactBuffers {
  float carried[GDN_MAX_DEFERRED + kChunkTokens][kPitch];  // each k, decayed to the end
  float updates[GDN_MAX_DEFERRED + kChunkTokens][kPitch];  // each u
  float total_decay[kPitch];
  float probes[2 * kChunkTokens][kPitch];              // rows to read with, times total_decay
  float overlaps[2 * kChunkTokens][GDN_MAX_DEFERRED];  // their products with `carried`
  float panel[GDN_MAX_HEAD_DIM * kProductVectors * kLanes];
  float* spare_state;
  int latest_logged;  // a guess at the next head's count, which is not in cache yet
};

struct alignas(64) IoBuffers {
  Tile tile;
  // Rows in passing. Nothing stays in them from one function to the next.
  float staging[std::max(kLanes, kTileTokens + GDN_MAX_CONV_WIDTH)][kPitch];
  float history[GDN_MAX_CONV_WIDTH][kPitch];
  Prefetcher prefetcher;
  const MatrixUnit* matrix_unit;
  CompactBuffers compact;
};

}  // namespace gdn::cpu::GDN_ISA
