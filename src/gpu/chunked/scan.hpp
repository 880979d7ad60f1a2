// The sequential part of the chunk form. A block takes some value columns of one head through a
// whole sequence: some of its warps multiply, and the others feed them.
#pragma once

#include "gpu/chunked/mover.hpp"
#include "gpu/chunked/scanner.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kScanThreads = 256;

// No result depends on this choice: each warp computes its columns in the same way.
struct ScanShape {
  Grid grid;
  int stages;
  int scanning_warps;

  static ScanShape choose(const Job& job, int64_t scans, const DeviceTraits& device) {
    const Options& options = job.problem.options;
    const int value_tiles = pieces(options.value_dim, kTile);
    const auto blocks = [&](int warps) {
      return scans * options.value_heads * pieces(value_tiles, warps);
    };
    // Wide blocks fetch the keys fewer times. Narrow ones get more of a multiprocessor's shared
    // memory bandwidth each, which is better while there are multiprocessors to spare. They also
    // have room for more movers, without which they would wait for those.
    const int widest = lesser(value_tiles, kScanThreads / 2 / device.lanes);
    const bool narrow = widest > 2 && blocks(2) <= device.multiprocessors;
    const int warps = narrow ? 2 : widest;
    const int threads = (narrow ? 3 : 2) * warps * device.lanes;
    const int stage_bytes = StageLayout(job.store.format, warps * kTile).bytes;
    const int64_t most_chunks = pieces<int64_t>(job.problem.tokens, kChunk);
    const int stages =
        lesser<int64_t>(most_chunks, lesser(kMaxStages, device.shared_bytes / stage_bytes));
    return {{blocks(warps), threads, stages * stage_bytes}, stages, warps};
  }
};

template <int kKeyTiles, int kKeyParts, int kParts>
struct ScanKernel {
  static constexpr int kMaxThreads = kScanThreads;
  static constexpr int kMinBlocks = 1;

  template <class Arch>
  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const ScanBlock scan(job, block);
    if (scan.chunks() == 0) return;
    const int warp = warp_uniform(block.thread / Arch::kLanes);
    if (warp < scan.scanning_warps) {
      Scanner<Arch, kKeyTiles, kKeyParts, kParts>(scan, warp, block.thread % Arch::kLanes).run();
    } else {
      const int scanners = scan.scanning_warps * Arch::kLanes;
      Mover(scan, block.thread - scanners, block.threads - scanners, scanners).run();
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
