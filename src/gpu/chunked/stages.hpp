// What the warps in a block of the scan agree on: their task, and a ring of stages in shared
// memory. A stage holds one chunk: its key record, its head record, and its values, which the scan
// replaces by outputs.
//
// They move in turns, with a barrier between. In turn c the scanning warps take chunk c, any output
// warps chunk c - 1, and the movers empty the stage before that and refill it.
#pragma once

#include "core/journal.hpp"
#include "gpu/chunked/tasks.hpp"
#include "gpu/heads.hpp"
#include "gpu/runs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kMostChunksAhead = 2;

// No result depends on it: each warp computes its columns in the same way.
struct ScanShape {
  int scanning_warps;
  int ahead;  // chunks that are fetched before their turn
  int lag;    // 1 with output warps, else 0

  [[nodiscard]] GDN_HOST_DEVICE int stages() const { return ahead + 1 + lag; }
  [[nodiscard]] GDN_HOST_DEVICE int columns() const { return scanning_warps * kTile; }
};

struct ScanArguments {
  Options options;
  ChunkStore store;
  ScanShape shape;
  const ScanTask* tasks;
  const int32_t* task_count;
  int64_t blocks;  // in the grid, which loop over the tasks
  int columns;     // of the state. More than V: this makes summaries, from [0 | I].

  // In the workspace these have kChunk rows a record, and else one a token.
  Tensor v, o;
  bool v_in_workspace, o_in_workspace;
  Tensor state_in, state_out, kept;

  Tensor snapshots, snapshot_slots;
  const int32_t* next_snapshot;
  Journal journal;  // if this is a verify

  [[nodiscard]] GDN_HOST_DEVICE int blocks_per_head() const {
    return pieces(columns, shape.columns());
  }
};

struct StageLayout {
  int head_record, values, value_stride, bytes;

  GDN_HOST_DEVICE StageLayout(const ChunkFormat& format, int block_values)
      : head_record(format.key_record_bytes()),
        values(head_record + format.head_record_bytes()),
        value_stride(block_values + 4),  // spreads a tile's tokens over the banks
        bytes(values + kChunk * value_stride * int{sizeof(float)}) {}
};

// What a scanning warp leaves for its output warp: the state before the chunk and the chunk's
// updates, as operands, and a word that says which tokens are spoilt. Each warp has two, used in
// turn.
GDN_HOST_DEVICE constexpr int handover_bytes(int key_tiles, int parts) {
  return (key_tiles + kChunkTiles) * parts * kTileBytes + 16;
}

struct ScanBlock {
  const ScanArguments& args;
  StageLayout layout;
  std::byte* shared;
  const ScanTask& task;
  int64_t tokens;
  int head;
  int first_value;

  // `place` is the block's among those of the task.
  GDN_DEVICE ScanBlock(const ScanArguments& arguments, const ScanTask& own_task, int place,
                       const Block& block)
      : args(arguments),
        layout(args.store.format, args.shape.columns()),
        shared(block.shared),
        task(own_task),
        tokens(task.length),
        head(place / args.blocks_per_head()),
        first_value(place % args.blocks_per_head() * args.shape.columns()) {}

  // A pass has far fewer than 2^31.
  [[nodiscard]] GDN_DEVICE int chunks() const {
    return static_cast<int>(pieces<int64_t>(tokens, kChunk));
  }
  [[nodiscard]] GDN_DEVICE int length(int chunk) const {
    return static_cast<int>(lesser<int64_t>(kChunk, tokens - int64_t{chunk} * kChunk));
  }

  [[nodiscard]] GDN_DEVICE std::byte* stage(int index) const {
    return shared + index * layout.bytes;
  }
  [[nodiscard]] GDN_DEVICE int next_stage(int index) const {
    return index + 1 < args.shape.stages() ? index + 1 : 0;
  }

  // `column` is counted from first_value.
  [[nodiscard]] GDN_DEVICE float* value(std::byte* in_stage, int token, int column) const {
    return reinterpret_cast<float*>(in_stage + layout.values) + token * layout.value_stride +
           column;
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
