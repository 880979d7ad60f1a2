// What the two kinds of warp in a block of the scan agree on: their task, and a ring of stages in
// shared memory. A stage holds one chunk: its key record, its head record, and its values, which
// the scan replaces by outputs.
#pragma once

#include "gpu/job.hpp"
#include "gpu/runs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kMaxStages = 3;

struct StageLayout {
  int head_record, values, value_stride, bytes;

  GDN_HOST_DEVICE StageLayout(const ChunkFormat& format, int block_values)
      : head_record(format.key_record_bytes()),
        values(head_record + format.head_record_bytes()),
        value_stride(block_values + 4),  // spreads a tile's tokens over the banks
        bytes(values + kChunk * value_stride * int{sizeof(float)}) {}
};

struct ScanBlock {
  const Job& job;
  int scanning_warps;
  StageLayout layout;
  std::byte* shared;
  int head;
  int first_value;
  ScanTask task = {};

  GDN_DEVICE ScanBlock(const Job& own_job, const Block& block)
      : job(own_job),
        scanning_warps(job.scanning_warps),
        layout(job.store.format, scanning_warps * kTile),
        shared(block.shared) {
    const Options& options = job.problem.options;
    const int per_head = pieces(options.value_dim, scanning_warps * kTile);
    const int64_t scan = block.index / (options.value_heads * per_head);
    const auto rest = static_cast<int>(block.index - scan * options.value_heads * per_head);
    head = rest / per_head;
    first_value = rest % per_head * scanning_warps * kTile;
    // The host knows only an upper bound on the number of sequences to scan.
    if (scan < job.schedule.totals->scans) task = job.schedule.scans[scan];
  }

  [[nodiscard]] GDN_DEVICE int64_t chunks() const {
    return pieces<int64_t>(task.sequence.length, kChunk);
  }
  [[nodiscard]] GDN_DEVICE int64_t first_token(int64_t chunk) const {
    return task.sequence.start + chunk * kChunk;
  }
  [[nodiscard]] GDN_DEVICE int length(int64_t chunk) const {
    return static_cast<int>(lesser<int64_t>(kChunk, task.sequence.length - chunk * kChunk));
  }

  [[nodiscard]] GDN_DEVICE std::byte* stage(int index) const {
    return shared + index * layout.bytes;
  }
  [[nodiscard]] GDN_DEVICE int next_stage(int index) const {
    return index + 1 < job.scan_stages ? index + 1 : 0;
  }

  // `column` is counted from first_value.
  [[nodiscard]] GDN_DEVICE float* value(std::byte* in_stage, int token, int column) const {
    return reinterpret_cast<float*>(in_stage + layout.values) + token * layout.value_stride +
           column;
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
