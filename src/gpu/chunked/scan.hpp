// The sequential part of the chunk form. A block takes some value columns of one head through a
// task's chunks: some of its warps multiply, and the others feed them.
#pragma once

#include "gpu/chunked/mover.hpp"
#include "gpu/chunked/scanner.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kScanThreads = 256;

// Chooses the shape and the number of blocks for at most so many tasks, of at most so many chunks.
inline Grid shape_scan(ScanArguments& args, int64_t tasks, int64_t chunks,
                       const DeviceTraits& device, const GpuTuning& tuning) {
  const ChunkFormat& format = args.store.format;
  const int value_tiles = pieces(args.columns, kTile);
  const auto items = [&](int warps) {
    return tasks * args.options.value_heads * pieces(value_tiles, warps);
  };

  // Wide blocks fetch the keys fewer times. Narrow ones get more of a multiprocessor's shared
  // memory bandwidth each, which is better while there are multiprocessors to spare. They also
  // have room for more movers, without which they would wait for those.
  const int widest = lesser(value_tiles, kScanThreads / 2 / device.lanes);
  int warps = items(2) <= device.multiprocessors ? 2 : widest;
  warps = lesser(tuning.scanning_warps > 0 ? tuning.scanning_warps : warps, widest);
  const bool narrow = warps < widest && warps <= 2;

  // A wide block's matrix units are all busy, and the handover would only add to its traffic.
  const int stage_bytes = StageLayout(format, warps * kTile).bytes;
  const int handover = 2 * warps * handover_bytes(format.key_tiles, format.parts);
  const bool hands_over = narrow && args.o && device.has_output_warps && tuning.output_warps != 0 &&
                          tuning.chunks_ahead > 0 && chunks > 1 &&
                          format.key_tiles * kTile == kMaxChunkedKeyDim &&
                          3 * stage_bytes + handover <= device.shared_bytes;
  const int lag = hands_over ? 1 : 0;
  const int room = greater((device.shared_bytes - lag * handover) / stage_bytes - 1 - lag, 0);
  args.shape = {
      warps, static_cast<int>(lesser<int64_t>(chunks - 1, lesser(tuning.chunks_ahead, room))), lag};
  args.blocks = lesser(items(warps), int64_t{tuning.looping_blocks} * device.multiprocessors);
  return {args.blocks, (2 + lag + (narrow ? 1 : 0)) * warps * device.lanes,
          args.shape.stages() * stage_bytes + lag * handover};
}

template <int kKeyTiles, int kKeyParts, int kParts>
struct ScanKernel {
  using Arguments = ScanArguments;
  static constexpr int kMaxThreads = kScanThreads;
  static constexpr int kMinBlocks = 1;

  // The host knows only a bound on the number of tasks, and a block that starts for nothing would
  // keep a multiprocessor's shared memory from the others.
  template <class Arch>
  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    GDN_NO_UNROLL
    for (int64_t item = block.index;; item += args.blocks) {
      const auto [task, place] = divide(item, args.options.value_heads * args.blocks_per_head());
      if (task >= *args.task_count) return;
      const ScanBlock scan(args, args.tasks[task], place, block);
      if (scan.tokens > 0) take_role<Arch>(scan, block);
    }
  }

 private:
  template <class Arch>
  GDN_DEVICE static void take_role(const ScanBlock& scan, const Block& block) {
    using Chain = Scanner<Arch, kKeyTiles, kKeyParts, kParts>;
    const auto [warps, ahead, lag] = scan.args.shape;
    const int thread =
        opaque(block.thread);  // or what follows from it stays in registers for the next task
    const int warp = warp_uniform(thread / Arch::kLanes);
    const Tiles<Arch> tiles = {thread & (Arch::kLanes - 1)};
    if (warp < warps) return Chain({scan, tiles, warp * kTile}).run();
    if constexpr (Chain::kMayHandOver) {
      if (warp < (1 + lag) * warps)
        return run_output_warp(typename Chain::Warp{scan, tiles, (warp - warps) * kTile});
    }
    const int before = (1 + lag) * warps * Arch::kLanes;
    Mover(scan, thread - before, block.threads - before, warps * Arch::kLanes).run();
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
