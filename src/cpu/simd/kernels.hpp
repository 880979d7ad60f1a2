// The kernels of one instruction set. Its file in isa/ includes this, once.
#pragma once

#include "cpu/simd/algorithms/chain.hpp"
#include "cpu/simd/algorithms/chunked/chunked.hpp"
#include "cpu/simd/algorithms/chunked/fp32_form.hpp"
#include "cpu/simd/algorithms/chunked/tree.hpp"
#include "cpu/simd/algorithms/commit.hpp"
#include "cpu/simd/algorithms/deferred.hpp"
#include "cpu/simd/algorithms/recurrent/recurrent.hpp"
#include "cpu/simd/algorithms/tree_walk.hpp"
#include "cpu/simd/backward/kernel.hpp"
#include "cpu/simd/task/layer_ends.hpp"

namespace gdn::cpu::GDN_ISA {

// An algorithm with the scratch for taking it through chains and trees.
template <class Algorithm>
class Recurrence {
 public:
  Recurrence(Arena& arena, const Options& options, bool drafts)
      : algorithm_(arena, options),
        chain_(arena, options),
        walk_(arena, options, drafts),
        deferred_(arena) {}

  [[nodiscard]] const auto& scratch() const { return algorithm_; }

  void run(const Job& job) const {
    if (Deferred::suits(job)) return Deferred(job, deferred_).run();
    Algorithm algorithm(job, algorithm_);
    if constexpr (requires { algorithm.decode_in_16_bits(); }) {
      if (algorithm.decode_in_16_bits()) return;
    }
    if (!job.is_tree()) return Chain<Algorithm>(job, chain_, algorithm).run();
    const TreeWalk<Algorithm> walk(job, walk_, algorithm);
    for (int member = 0; member < job.task.members; ++member) walk.run(member);
  }

 private:
  typename Algorithm::Scratch algorithm_;
  typename Chain<Algorithm>::Scratch chain_;
  typename TreeWalk<Algorithm>::Scratch walk_;
  Deferred::Scratch deferred_;
};

template <class Form>
class ChunkedKernel {
 public:
  static constexpr int kTokens = Form::Products::kTokens;

  ChunkedKernel(Arena& arena, const Options& options, bool drafts)
      : recurrence_(arena, options, drafts), tree_(arena, options, drafts) {}

  void run(const Job& job) const {
    if (job.is_tree() && ChunkedTree<Form>::suits(job.problem, job.task.sequence)) {
      const auto products = Form::products(job, recurrence_.scratch().form);
      for (int member = 0; member < job.task.members; ++member) {
        ChunkedTree<Form>(job, tree_, products, member).run();
      }
    } else {
      recurrence_.run(job);
    }
    finish_convolution(job);
  }

 private:
  Recurrence<Chunked<Form>> recurrence_;
  typename ChunkedTree<Form>::Scratch tree_;
};

class RecurrentKernel {
 public:
  static constexpr int kTokens = kChunkTokens;

  RecurrentKernel(Arena& arena, const Options& options, bool drafts)
      : recurrence_(arena, options, drafts), commit_(arena, options, drafts) {}

  void run(const Job& job) const {
    switch (job.problem.operation.id) {
      case GDN_OPERATION_RUN:
      case GDN_OPERATION_VERIFY:
        recurrence_.run(job);
        return finish_convolution(job);
      case GDN_OPERATION_COMMIT:
        return commit(job, commit_);
      case GDN_OPERATION_CONVOLVE:
        return convolve_alone(job);
      case GDN_OPERATION_NORMALIZE:
        return normalize_alone(job);
      case GDN_OPERATION_COPY_STATES:
        return recurrence_.run(job);
      case GDN_OPERATION_BACKWARD:  // kChunkedBackward
        return;
    }
  }

 private:
  Recurrence<Recurrent> recurrence_;
  CommitScratch commit_;
};

// A kernel in a share's working memory.
template <class Kernel>
class Worker {
 public:
  static size_t scratch_bytes(const Options& options, bool drafts) {
    return Worker(nullptr, options, drafts).arena_.bytes();
  }

  static void run_share(const Problem& problem, Lengths lengths, const Share& share) {
    run_share_on(nullptr, problem, lengths, share);
  }

  static void run_share_on(const MatrixUnit* unit, const Problem& problem, Lengths lengths,
                           const Share& share) {
    TaskQueue queue(problem, lengths, share);
    Task first;
    if (!queue.pop(first)) return;
    const KernelFloatMode mode;
    const MatrixSession session(unit);
    Worker(share.scratch, problem.options, problem.needs_room_for_drafts())
        .run_tasks(unit, problem, share, first, queue);
  }

 private:
  Worker(std::byte* scratch, const Options& options, bool drafts)
      : arena_(scratch),
        buffers_(arena_.take<IoBuffers>()),
        spare_(arena_, options, 1),
        taps_(arena_, options),
        kernel_(arena_, options, drafts) {}

  // Not inlined, so that no arithmetic can move outside the floating-point mode.
  [[gnu::noinline]] void run_tasks(const MatrixUnit* unit, const Problem& problem,
                                   const Share& share, Task next, TaskQueue& queue) const {
    new (&buffers_->prefetcher) Prefetcher();
    buffers_->compact.spare_state = spare_[0];
    buffers_->compact.latest_logged = 0;
    buffers_->matrix_unit = unit;
    buffers_->tile.most_tokens = Kernel::kTokens;
    buffers_->tile.key_dim = padded(problem.options.key_dim);
    for (bool more = true; more;) {
      const Task task = next;
      more = queue.pop(next);
      buffers_->tile.columns = padded(task.columns);
      kernel_.run({problem, task, more ? &next : nullptr, *buffers_,
                   TaskIo(problem, task, *buffers_, taps_),
                   Snapshots(problem, task.sequence, share.snapshot_order)});
    }
  }

  Arena arena_;
  IoBuffers* buffers_;
  StateBuffers spare_;
  TapBuffers taps_;
  Kernel kernel_;
};

template <class Kernel>
constexpr CpuCode kCodeOf = {Worker<Kernel>::scratch_bytes, Worker<Kernel>::run_share};

// NOLINTBEGIN(misc-definitions-in-headers)
const CpuCode kChunked = kCodeOf<ChunkedKernel<Fp32Form>>;
const CpuCode kRecurrent = kCodeOf<RecurrentKernel>;
const BackwardCode kChunkedBackward = {BackwardKernel::bytes, kBackwardRounds,
                                       BackwardKernel::run_share};
// NOLINTEND(misc-definitions-in-headers)

}  // namespace gdn::cpu::GDN_ISA
