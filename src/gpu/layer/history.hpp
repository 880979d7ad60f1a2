// Writes the convolution's histories. A block takes one head of one slot, and a thread a channel.
// They may be updated in place, so these kernels run after everything else that reads them.
#pragma once

#include "gpu/layer/window.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// The history after each snapshot's token if kSnapshots, else the one that each sequence ends with.
template <bool kSnapshots>
struct HistoryKernel {
  static constexpr int kMaxThreads = 128;
  static constexpr int kMinBlocks = 4;
  using Rows = Array<Plane, GDN_MAX_CONV_WIDTH>;

  static Grid grid(const Job& job) {
    const Problem& problem = job.problem;
    bool wanted = false;
    for (const Conv& conv : problem.conv) wanted = wanted || destination(conv);
    const int64_t slots = kSnapshots ? problem.snapshot_count : problem.sequences;
    return {wanted ? slots * QkvHead::count(problem.options) : 0, kMaxThreads, sizeof(Rows)};
  }

  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const Problem& problem = job.problem;
    const int heads = QkvHead::count(problem.options);
    const QkvHead where = QkvHead::at(problem.options, block.index % heads);
    const Task task = find_task(job, block.index / heads);
    if (task.entry.faults != 0 || task.slot < 0) return;

    const int taps = problem.options.conv_width - 1;
    auto& rows = block.shared_as<Rows>();
    if (block.thread < taps) {
      rows[block.thread] =
          window_row(problem, task.entry.sequence, where, task.token, taps - 1 - block.thread);
    }
    barrier();

    // In place, a tap comes from itself or from a newer one, so the oldest is written first.
    const int channels = problem.options.dim(where.qkv);
    const Plane history =
        slot_plane(destination(problem.conv[where.qkv]), task.slot, where.head, channels, taps);
    for (int channel = block.thread; channel < channels; channel += block.threads) {
      for (int tap = 0; tap < taps; ++tap) history.set(channel, tap, rows[tap].get(0, channel));
    }
  }

 private:
  struct Task {
    Entry entry;
    int64_t token;  // the newest of the history, counted from the sequence's start
    int64_t slot;
  };

  GDN_HOST_DEVICE static const Tensor& destination(const Conv& conv) {
    return kSnapshots ? conv.snapshots : conv.history_out;
  }

  GDN_DEVICE static Task find_task(const Job& job, int64_t index) {
    const Problem& problem = job.problem;
    if constexpr (kSnapshots) {
      const int64_t token = problem.snapshot_at.index(index);
      if (token < 0 || token >= problem.tokens) return {{}, 0, -1};
      const Entry entry = job.entry_at(token);
      return {entry, token - entry.sequence.start, problem.snapshot_slot(index)};
    } else {
      const Entry entry = job.entry(index);
      const bool commits = problem.operation.reads_journal;
      return {entry, commits ? problem.last_accepted.index(index) : entry.sequence.length - 1,
              entry.sequence.write_slot};
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
