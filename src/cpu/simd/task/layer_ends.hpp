// A task's work on the two ends of the layer, where the recurrence has no part in it.
#pragma once

#include "cpu/simd/task/job.hpp"

namespace gdn::cpu::GDN_ISA {

// Last of all, since the slot may be the one that the convolution has been reading.
inline void save_histories(const Job& job) {
  const Sequence& sequence = job.task.sequence;
  job.io.for_each_owned([&](const Channels& channels, const float* /*taps*/) {
    const CallTokens tokens{channels};
    const Conv& conv = channels.conv();
    const auto save_snapshots = [&](bool over_history) {
      for (size_t i = 0; i < job.snapshots.size(); ++i) {
        const int64_t slot = job.snapshots.slot(i);
        if (conv.overwrites_history(slot, sequence.read_slot) != over_history) continue;
        save_history(channels, tokens, job.snapshots.token(i), conv.snapshots, slot, job.buffers);
      }
    };
    save_snapshots(false);
    save_history(channels, tokens, sequence.length - 1, conv.history_out, sequence.write_slot,
                 job.buffers);
    save_snapshots(true);
  });
}

// The raw inputs that a commit may need for the history.
inline void record_raw_inputs(const Job& job) {
  const Problem& problem = job.problem;
  const Sequence& sequence = job.task.sequence;
  const Journal journal = new_journal(problem);
  job.io.for_each_owned([&](const Channels& channels, const float* /*taps*/) {
    for (int64_t t = 0; t < sequence.length; ++t) {
      float* raw = journal.raw(channels.qkv, channels.head, sequence.start + t) + channels.first;
      store_row(dense_row(raw, channels.count),
                read_row(channels.input(t), job.buffers.staging[0]));
    }
  });
}

// What the convolution leaves behind once a task's recurrence is done.
inline void finish_convolution(const Job& job) {
  if (job.problem.options.conv_width == 0) return;
  if (job.problem.operation.writes_journal) record_raw_inputs(job);
  if (!job.io.convolves_in_passing()) save_histories(job);
}

inline void convolve_alone(const Job& job) {
  float* rows = job.buffers.tile.u[0];
  for (int member = 0; member < job.task.members; ++member) job.io.load_weights(member);
  job.io.for_each_owned([&](const Channels& channels, const float* taps) {
    const Tensor& output = channels.conv().output;
    for (int64_t first = 0; output && first < job.task.sequence.length; first += kChunkTokens) {
      const int tokens = job.tokens_from(first);
      load_channels(channels, taps, first, tokens, rows, kPitch, job.buffers);
      store_rows(channels.at_token(output, first), tokens, output.row_stride, rows, kPitch);
    }
  });
  save_histories(job);
}

inline void normalize_alone(const Job& job) {
  Tile& tile = job.buffers.tile;
  tile.output = {tile.output_copy[0], kPitch};
  for (int64_t first = 0; first < job.task.sequence.length; first += kChunkTokens) {
    tile.tokens = job.tokens_from(first);
    for (int member = 0; member < job.task.members; ++member) {
      load_rows(job.io.channels(kValue, member).input(first), tile.tokens, job.problem.v.row_stride,
                tile.output_copy[0], kPitch);
      job.io.store_outputs(member, first);
    }
  }
}

}  // namespace gdn::cpu::GDN_ISA
