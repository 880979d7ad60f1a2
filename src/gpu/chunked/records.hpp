// What the preparing kernels leave in the workspace for the scan. A record has the same bytes there
// and in shared memory, so fetching it is a flat copy.
#pragma once

#include "core/options.hpp"
#include "gpu/basics.hpp"

namespace gdn::gpu {

constexpr int kTile = 16;
constexpr int kTileElements = kTile * kTile;
constexpr int kTileBytes = 2 * kTileElements;
constexpr int kChunk = 32;
constexpr int kChunkTiles = kChunk / kTile;
constexpr int kMaxChunkedKeyDim = 128;
constexpr int kRecordPiece = 512;  // key and head records are a multiple of so many bytes

// A tile is four 8 x 8 blocks of 128 bytes. Shared memory serves a block's rows, or its columns,
// without bank conflicts, so tiles need no padding.
GDN_HOST_DEVICE constexpr int tile_offset(int row, int column) {
  return (row / 8 * 2 + column / 8) * 64 + row % 8 * 8 + column % 8;
}

// A number is the sum of one or two bf16 parts, and the parts of a tile follow each other.
// A matrix of tokens x key channels has kChunkTiles x key_tiles tiles, by rows.
GDN_HOST_DEVICE constexpr int key_tile_offset(int row, int column, int key_tiles, int parts) {
  return (row * key_tiles + column) * parts * kTileElements;
}

// A lower triangular matrix of tokens x tokens keeps only the tiles with column <= row.
GDN_HOST_DEVICE constexpr int triangle_offset(int row, int column, int parts) {
  return (row * (row + 1) / 2 + column) * parts * kTileElements;
}

// Leads from the chunk's incoming state S0 to the state after one of its tokens:
// S = diag(decay) S0 + sum over s of weight[s] key_s u_s^T.
struct alignas(16) Target {
  float weight[kChunk];
  float decay[kMaxChunkedKeyDim];
};

// The start of a head record. Two triangles follow it: ut_transform and attention.
struct alignas(16) Factors {
  float query_weight[kChunk];  // on S0^T q_t
  float key_weight[kChunk];    // on S0^T k_t
  Target end;
  uint32_t lineage[kChunk];  // as in ChunkScratch
  int32_t first_snapshot[kChunk];
  uint32_t snapshot_tokens;  // a bit for each token that has one
};

// The matrices of a key record.
enum KeyMatrix : int { kQueries, kReadKeys, kWriteKeys };

// With a scalar gate, decays are weights on tokens, so the value heads of a group share a record of
// plain queries and keys. With per-channel gates each has its own, with the decays multiplied in.
struct ChunkFormat {
  int key_tiles;
  int key_parts;
  int parts;  // of everything but queries and keys
  bool per_channel;

  // bf16 queries and keys are exact in one part, as long as nothing is multiplied in.
  static ChunkFormat of(const Options& options, bool bf16_queries_and_keys) {
    const int parts = options.precision == GDN_PRECISION_FAST ? 1 : 2;
    const bool exact = bf16_queries_and_keys && !options.per_channel_gate;
    return {options.key_dim <= 64 ? 4 : 8, exact ? 1 : parts, parts, options.per_channel_gate};
  }

  [[nodiscard]] GDN_HOST_DEVICE int key_matrix_bytes() const {
    return kChunkTiles * key_tiles * key_parts * kTileBytes;
  }
  [[nodiscard]] GDN_HOST_DEVICE int key_record_bytes() const {
    return (per_channel ? 3 : 2) * key_matrix_bytes();
  }
  [[nodiscard]] GDN_HOST_DEVICE int triangle_bytes() const {
    return 2 * triangle_offset(kChunkTiles, 0, parts);
  }
  [[nodiscard]] GDN_HOST_DEVICE int head_record_bytes() const {
    return round_up<int>(sizeof(Factors), kRecordPiece) + 2 * triangle_bytes();
  }
  // A Target, then with per-channel gates its own write keys.
  [[nodiscard]] GDN_HOST_DEVICE int snapshot_record_bytes() const {
    return int{sizeof(Target)} + (per_channel ? key_matrix_bytes() : 0);
  }
  [[nodiscard]] GDN_HOST_DEVICE int key_owners(const Options& options) const {
    return per_channel ? options.value_heads : options.key_heads;
  }

  // These take a record in global or in shared memory, so they may assume neither.

  [[nodiscard]] GDN_HOST_DEVICE uint16_t* matrix(std::byte* key_record, KeyMatrix which) const {
    const int index = which == kWriteKeys && !per_channel ? kReadKeys : which;
    return reinterpret_cast<uint16_t*>(key_record + index * key_matrix_bytes());
  }
  [[nodiscard]] GDN_HOST_DEVICE uint16_t* ut_transform(std::byte* head_record) const {
    return reinterpret_cast<uint16_t*>(head_record + head_record_bytes() - 2 * triangle_bytes());
  }
  [[nodiscard]] GDN_HOST_DEVICE uint16_t* attention(std::byte* head_record) const {
    return reinterpret_cast<uint16_t*>(head_record + head_record_bytes() - triangle_bytes());
  }
};

GDN_HOST_DEVICE inline uint16_t* keys_after(Target* snapshot_record) {
  return reinterpret_cast<uint16_t*>(snapshot_record + 1);
}

struct ChunkStore {
  ChunkFormat format;
  int key_owners, value_heads;
  std::byte *key_records, *head_records, *snapshot_records;

  [[nodiscard]] GDN_HOST_DEVICE std::byte* key_record(int64_t chunk, int owner) const {
    return key_records + (chunk * key_owners + owner) * format.key_record_bytes();
  }
  [[nodiscard]] GDN_HOST_DEVICE std::byte* head_record(int64_t chunk, int head) const {
    return head_records + (chunk * value_heads + head) * format.head_record_bytes();
  }
  // Snapshots of one token share the record of the first in their list.
  [[nodiscard]] GDN_HOST_DEVICE Target* snapshot_record(int64_t snapshot, int head) const {
    return reinterpret_cast<Target*>(snapshot_records + (snapshot * value_heads + head) *
                                                            format.snapshot_record_bytes());
  }
};

}  // namespace gdn::gpu
