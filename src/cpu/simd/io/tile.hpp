// The tile, through which tokens pass between the caller's tensors and the algorithms.
#pragma once

#include "cpu/simd/vectors/vector.hpp"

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

// Rows of a buffer, kPitch floats apart.
using ConstRows = const float (*)[kPitch];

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

struct alignas(64) IoBuffers {
  Tile tile;
  // Rows in passing. Nothing stays in them from one function to the next.
  float staging[std::max(kLanes, kChunkTokens + GDN_MAX_CONV_WIDTH)][kPitch];
  float history[GDN_MAX_CONV_WIDTH][kPitch];
  Prefetcher prefetcher;
};

}  // namespace gdn::cpu::GDN_ISA
