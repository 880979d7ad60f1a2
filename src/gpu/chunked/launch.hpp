// The launches of the chunked kernel, pass after pass.
#pragma once

#include "gpu/chunked/compose.hpp"
#include "gpu/chunked/prepare_channels.hpp"
#include "gpu/chunked/prepare_scalar.hpp"
#include "gpu/chunked/scan.hpp"
#include "gpu/layer/normalize.hpp"
#include "gpu/queue.hpp"
#include "gpu/workspace.hpp"

namespace gdn::gpu::GDN_PLATFORM {

template <class Runtime>
class ChunkedLauncher {
 public:
  ChunkedLauncher(Queue<Runtime>& queue, const Problem& problem, const GpuTuning& tuning,
                  const Workspace& workspace)
      : queue_(queue),
        problem_(problem),
        options_(problem.options),
        tuning_(tuning),
        workspace_(workspace),
        sizes_(workspace.chunked_sizes),
        arena_(workspace.rest),
        room_(arena_, options_, sizes_, problem.snapshot_count) {
    const bool exact =
        options_.conv_width == 0 && problem.q.dtype == GDN_BF16 && problem.k.dtype == GDN_BF16;
    room_.store.format = ChunkFormat::of(options_, exact);
  }

  void run() {
    for (int64_t index = 0; index < sizes_.passes.count() && queue_.error == nullptr; ++index) {
      const ChunkPass chunks = {workspace_.schedule, sizes_.passes.at(index), sizes_.split};
      const int64_t records = sizes_.passes.units(index);
      room_.lists.counts = workspace_.task_counts + index;
      prepare(chunks, records);
      if (sizes_.segments > 0) find_segment_starts();
      scan(scan_arguments(), sizes_.scans);
      if (problem_.normalizes()) {
        const NormalizeChunksArguments args = {options_, {problem_, room_.values}, chunks};
        queue_.template run<NormalizeChunksKernel>(args, args.grid(records));
      }
    }
  }

 private:
  void prepare(const ChunkPass& chunks, int64_t records) {
    const PrepareArguments args = {
        Source(problem_), problem_,     chunks,           room_.store,
        room_.lists,      room_.values, workspace_.links, new_journal(problem_)};
    if (options_.per_channel_gate) {
      queue_.template run<PrepareChannelsKernel>(
          args, args.grid(records, PrepareChannelsKernel<kAnyDim>::scratch_bytes(args)));
    } else {
      queue_.template run<PrepareScalarKernel>(
          args, args.grid(records, PrepareScalarKernel<kAnyDim>::scratch_bytes(args)));
    }
  }

  [[nodiscard]] ScanArguments scan_arguments() const {
    const bool convolved = options_.conv_width > 0;
    return {.options = options_,
            .store = room_.store,
            .shape = {},
            .tasks = room_.lists.scans,
            .task_count = &room_.lists.counts->scans,
            .blocks = 0,
            .columns = options_.value_dim,
            .v = convolved ? room_.values : problem_.v,
            .o = problem_.normalizes() ? room_.values : problem_.o,
            .v_in_workspace = convolved,
            .o_in_workspace = problem_.normalizes(),
            .state_in = problem_.state_in,
            .state_out = problem_.state_out,
            .kept = room_.kept,
            .snapshots = problem_.snapshots,
            .snapshot_slots = problem_.snapshot_slots,
            .next_snapshot = workspace_.links.next_of_token,
            .journal = new_journal(problem_)};
  }

  void find_segment_starts() {
    ScanArguments summaries = scan_arguments();
    summaries.tasks = room_.lists.summaries;
    summaries.task_count = &room_.lists.counts->summaries;
    summaries.columns = sizes_.summary_columns;
    summaries.o = summaries.snapshots = {};
    summaries.journal = {nullptr, options_, 0, 0};
    scan(summaries, sizes_.segments);
    const ComposeArguments args = {options_, room_.lists.compositions,
                                   &room_.lists.counts->compositions, problem_.state_in,
                                   room_.kept};
    queue_.template run<ComposeKernel>(args, args.grid(sizes_.compositions));
  }

  void scan(ScanArguments args, int64_t tasks) {
    const int64_t chunks =
        pieces<int64_t>(lesser(problem_.longest, workspace_.schedule.chunked.longest), kChunk);
    const Grid grid = shape_scan(args, tasks, chunks, queue_.device, tuning_);
    args.store.format.key_tiles == 4 ? scan<4>(args, grid) : scan<8>(args, grid);
  }

  template <int kKeyTiles>
  void scan(const ScanArguments& args, const Grid& grid) {
    if (args.store.format.parts == 1)
      return queue_.template run<ScanKernel<kKeyTiles, 1, 1>>(args, grid);
    if (args.store.format.key_parts == 1)
      return queue_.template run<ScanKernel<kKeyTiles, 1, 2>>(args, grid);
    queue_.template run<ScanKernel<kKeyTiles, 2, 2>>(args, grid);
  }

  Queue<Runtime>& queue_;
  const Problem& problem_;
  const Options& options_;
  const GpuTuning& tuning_;
  const Workspace& workspace_;
  const ChunkedSizes& sizes_;
  Arena arena_;
  ChunkedRoom room_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
