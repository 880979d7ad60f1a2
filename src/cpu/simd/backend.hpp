// The entry points of one instruction set. Its file in isa/ includes this, once.
#pragma once

#include "cpu/simd/chain.hpp"
#include "cpu/simd/commit.hpp"
#include "cpu/simd/tree.hpp"

namespace gdn::cpu::GDN_ISA {

// Last of all, since the slot may be the one that the convolution has been reading.
inline void save_histories(const Job& job) {
  const Sequence& sequence = job.task.sequence;
  job.io.for_each_owned([&](const Channels& channels, const float* /*taps*/) {
    const CallTokens tokens{channels};
    for (size_t i = 0; i < job.snapshots.size(); ++i) {
      save_history(channels, tokens, job.snapshots.token(i), channels.conv().snapshots,
                   job.snapshots.slot(i), job.buffers());
    }
    save_history(channels, tokens, sequence.length - 1, channels.conv().history_out,
                 sequence.write_slot, job.buffers());
  });
}

inline void run_recurrence(const Job& job, bool chunked) {
  const Problem& problem = job.problem;
  const int64_t length = job.task.sequence.length;
  if (!problem.parent_ids || length == 0) {
    Chain(job, chunked).run();
  } else if (chunked) {
    for (int member = 0; member < job.task.members; ++member) ChunkedTree(job, member).run();
  } else {
    for (int member = 0; member < job.task.members; ++member) run_recurrent_tree(job, member);
  }
  if (problem.options.conv_width == 0) return;
  if (problem.operation.writes_journal) record_raw_inputs(job);
  if (!job.io.convolves_in_passing()) save_histories(job);
}

inline void convolve_alone(const Job& job) {
  float* rows = job.buffers().tile.u[0];
  for (int member = 0; member < job.task.members; ++member) job.io.load_weights(member);
  job.io.for_each_owned([&](const Channels& channels, const float* taps) {
    const Tensor& output = channels.conv().output;
    for (int64_t first = 0; output && first < job.task.sequence.length; first += kChunkTokens) {
      const int tokens = job.tokens_from(first);
      load_channels(channels, taps, first, tokens, rows, kPitch, job.buffers());
      store_rows(channels.at_token(output, first), tokens, output.row_stride, rows, kPitch);
    }
  });
  save_histories(job);
}

inline void normalize_alone(const Job& job) {
  Tile& tile = job.buffers().tile;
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

inline void run_job(const Job& job, bool chunked) {
  Tile& tile = job.buffers().tile;
  tile.key_dim = padded(job.problem.options.key_dim);
  tile.columns = padded(job.task.columns);
  switch (job.problem.operation.id) {
    case GDN_OPERATION_RUN:
    case GDN_OPERATION_VERIFY:
      return run_recurrence(job, chunked);
    case GDN_OPERATION_COMMIT:
      return commit(job);
    case GDN_OPERATION_CONVOLVE:
      return convolve_alone(job);
    case GDN_OPERATION_NORMALIZE:
      return normalize_alone(job);
  }
}

// Not inlined, so that no arithmetic can move outside the floating-point mode.
[[gnu::noinline]] inline void run_tasks(const Problem& problem, bool chunked, Lengths lengths,
                                        const Share& share) {
  const Scratch scratch(share.scratch, problem.options);
  new (&scratch.buffers().prefetcher) Prefetcher();
  TaskQueue queue(problem, lengths, share);
  Task next;
  for (bool more = queue.pop(next); more;) {
    const Task task = next;
    more = queue.pop(next);
    run_job({problem, task, more ? &next : nullptr, scratch, TaskIo(problem, task, scratch),
             Snapshots(problem, task.sequence, share.snapshot_order)},
            chunked);
  }
}

template <bool Chunked>
void run_share(const Problem& problem, Lengths lengths, const Share& share) {
  const KernelFloatMode mode;
  run_tasks(problem, Chunked, lengths, share);
}

inline size_t scratch_bytes(const Options& options, bool drafts) {
  return Scratch(nullptr, options).bytes(drafts);
}

const CpuCode kChunked = {scratch_bytes, run_share<true>};
const CpuCode kRecurrent = {scratch_bytes, run_share<false>};

}  // namespace gdn::cpu::GDN_ISA
