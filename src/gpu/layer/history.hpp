// Writes the convolution's histories. A block takes one head of one slot, and a thread a channel.
// They may be updated in place, so these kernels run after everything else that reads them.
#pragma once

#include "gpu/layer/window.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// If kSnapshots, the history after each snapshot's token. Else the one that each sequence ends
// with, and then the snapshot that overwrites the history which all of these start from.
template <bool kSnapshots>
struct HistoryKernel {
  static constexpr int kMaxThreads = 128;
  static constexpr int kMinBlocks = 4;
  static constexpr int kTasks = kSnapshots ? 1 : 2;
  using Rows = Array<Array<Plane, GDN_MAX_CONV_WIDTH>, kTasks>;

  static Grid grid(const Job& job) {
    const Problem& problem = job.problem;
    bool wanted = false;
    for (const Conv& conv : problem.conv) {
      wanted = wanted || (kSnapshots ? static_cast<bool>(conv.snapshots)
                                     : conv.history_out || conv.snapshots.is(conv.history_in));
    }
    const int64_t slots = kSnapshots ? problem.snapshot_count : problem.sequences;
    return {wanted ? slots * QkvHead::count(problem.options) : 0, kMaxThreads, sizeof(Rows)};
  }

  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const Problem& problem = job.problem;
    const int heads = QkvHead::count(problem.options);
    const QkvHead where = QkvHead::at(problem.options, block.index % heads);
    const int64_t index = block.index / heads;
    const Entry entry = kSnapshots ? owner_of(job, index) : job.entry(index);
    if (entry.faults != 0) return;

    const Conv& conv = problem.conv[where.qkv];
    const Sequence& sequence = entry.sequence;
    Array<Task, kTasks> tasks;
    if constexpr (kSnapshots) {
      tasks[0] = snapshot_task(problem, conv, sequence, index, false);
    } else {
      const bool commits = problem.operation.reads_journal;
      tasks[0] = {commits ? problem.last_accepted.index(index) : sequence.length - 1,
                  sequence.write_slot};
      tasks[1] = snapshot_task(problem, conv, sequence, entry.own_snapshot, true);
    }

    const int taps = problem.options.conv_width - 1;
    auto& rows = block.shared_as<Rows>();
    GDN_UNROLL
    for (int i = 0; i < kTasks; ++i) {
      if (block.thread >= taps || tasks[i].slot < 0) continue;
      rows[i][block.thread] =
          window_row(problem, sequence, where, tasks[i].token, taps - 1 - block.thread);
    }
    barrier();

    // In place, a tap comes from itself or from a newer one, so the oldest is written first.
    const int channels = problem.options.dim(where.qkv);
    GDN_UNROLL
    for (int i = 0; i < kTasks; ++i) {
      const Tensor& to = kSnapshots || i > 0 ? conv.snapshots : conv.history_out;
      const Plane history = slot_plane(to, tasks[i].slot, where.head, channels, taps);
      for (int channel = block.thread; channel < history.rows; channel += block.threads) {
        for (int tap = 0; tap < taps; ++tap)
          history.set(channel, tap, rows[i][tap].get(0, channel));
      }
    }
  }

 private:
  struct Task {
    int64_t token;  // the newest of the history, counted from the sequence's start
    int64_t slot;   // -1: there is nothing to do
  };

  GDN_DEVICE static Entry owner_of(const Job& job, int64_t snapshot) {
    const int64_t token = job.problem.snapshot_at.index(snapshot);
    if (token < 0 || token >= job.problem.tokens) return {{}, GDN_FAULT_SNAPSHOT_AT};
    return job.entry_at(token);
  }

  GDN_DEVICE static Task snapshot_task(const Problem& problem, const Conv& conv,
                                       const Sequence& sequence, int64_t snapshot,
                                       bool over_history) {
    if (snapshot < 0) return {0, -1};
    const int64_t slot = problem.snapshot_slot(snapshot);
    return {problem.snapshot_at.index(snapshot) - sequence.start,
            conv.overwrites_history(slot, sequence.read_slot) == over_history ? slot : -1};
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
