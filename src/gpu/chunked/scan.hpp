// The sequential part of the chunk form. A block takes some value columns of one head through a
// whole sequence: half its warps multiply, and the other half feed them.
#pragma once

#include "gpu/chunked/mover.hpp"
#include "gpu/chunked/scanner.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kScanThreads = 256;

// No result depends on this choice: each warp computes its columns in the same way.
struct ScanShape {
  Grid grid;
  int stages;

  static ScanShape choose(const Job& job, int64_t scans, const DeviceTraits& device) {
    const Options& options = job.problem.options;
    const int value_tiles = pieces(options.value_dim, kTile);
    const auto blocks = [&](int warps) {
      return scans * options.value_heads * pieces(value_tiles, warps);
    };
    // Wide blocks fetch the keys fewer times. Narrow ones get more of a multiprocessor's shared
    // memory bandwidth each, which is better while there are multiprocessors to spare.
    int warps = lesser(value_tiles, kScanThreads / 2 / device.lanes);
    if (warps > 2 && blocks(2) <= device.multiprocessors) warps = 2;
    const int stage_bytes = StageLayout(job.store.format, warps * kTile).bytes;
    const int64_t most_chunks = pieces<int64_t>(job.problem.tokens, kChunk);
    const int stages =
        lesser<int64_t>(most_chunks, lesser(kMaxStages, device.shared_bytes / stage_bytes));
    return {{blocks(warps), 2 * warps * device.lanes, stages * stage_bytes}, stages};
  }
};

template <int kKeyTiles, int kKeyParts, int kParts>
struct ScanKernel {
  static constexpr int kMaxThreads = kScanThreads;
  static constexpr int kMinBlocks = 1;

  template <class Arch>
  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const ScanBlock scan(job, block, Arch::kLanes);
    if (scan.chunks() == 0) return;
    const int warp = warp_uniform(block.thread / Arch::kLanes);
    if (warp < scan.scanning_warps) {
      Scanner<Arch, kKeyTiles, kKeyParts, kParts>(scan, warp, block.thread % Arch::kLanes).run();
    } else {
      Mover(scan, block.thread - block.threads / 2, block.threads / 2).run();
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
