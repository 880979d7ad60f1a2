// Turns one call into launches, in the same way on every platform. A Runtime provides:
//
//   current_device(traits)                            describes the calling thread's device
//   launch<Kernel>(traits, job, grid, first, stream)  numbers the grid's blocks from `first`
//
// Both return null or an error's text.
#pragma once

#include <type_traits>

#include "gpu/check/check.hpp"
#include "gpu/chunked/prepare_channels.hpp"
#include "gpu/chunked/prepare_scalar.hpp"
#include "gpu/chunked/scan.hpp"
#include "gpu/layer/convolve.hpp"
#include "gpu/layer/history.hpp"
#include "gpu/layer/normalize.hpp"
#include "gpu/recurrent/commit.hpp"
#include "gpu/recurrent/recurrent.hpp"
#include "gpu/workspace.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// Kernels that use the matrix units take the architecture as a template argument.
template <class Kernel>
concept PlainKernel = requires(const Job& job, const Block& block) {
  Kernel::run(job, block);
};

// An Arch of void stands for a GPU without such units, on which they are never launched.
template <class Kernel, class Arch>
GDN_DEVICE void run_kernel(const Job& job, const Block& block) {
  if constexpr (PlainKernel<Kernel>) {
    Kernel::run(job, block);
  } else if constexpr (!std::is_void_v<Arch>) {
    Kernel::template run<Arch>(job, block);
  }
}

template <class Runtime>
class Launcher {
 public:
  static const char* launch(const Problem& problem, Lengths chunked, const Launch& launch) {
    Launcher launcher(problem, chunked, launch);
    if (const char* error = Runtime::current_device(launcher.device_)) return error;
    launcher.launch_all();
    return launcher.error_;
  }

 private:
  Launcher(const Problem& problem, Lengths chunked, const Launch& launch)
      : problem_(problem),
        stream_(launch.stream),
        workspace_(launch.workspace, problem.options, chunked, problem.limits(1)),
        job_{problem,          chunked,       workspace_.schedule,
             workspace_.store, fork_states(), launch.status_word} {}

  void launch_all() {
    check();
    if (problem_.sequences == 0) return;  // it is all padding
    switch (problem_.operation.id) {
      case GDN_OPERATION_NORMALIZE:
        return run<NormalizeKernel>();
      case GDN_OPERATION_COMMIT:
        if (problem_.state_out) run<CommitKernel>();
        return write_histories();
      case GDN_OPERATION_CONVOLVE:
        run<ConvolveKernel>();
        return write_histories();
      case GDN_OPERATION_RUN:
      case GDN_OPERATION_VERIFY:
        return layer();
    }
  }

  // Without cu_seqlens the host knows which one kernel the sequences take.
  [[nodiscard]] bool all_take_chunks() const {
    return !problem_.cu_seqlens && job_.takes_chunks(problem_.tokens / problem_.sequences);
  }

  // A plain decode has nothing to check, and saves the launch.
  void check() {
    const bool indexed = problem_.cu_seqlens || problem_.read_slots || problem_.write_slots ||
                         problem_.parent_ids || problem_.snapshot_count > 0;
    const bool slots_may_clash =
        problem_.read_slots || problem_.write_slots || problem_.snapshot_count > 0;
    if (!slots_may_clash) job_.schedule.slot_cells = 0;
    job_.padding_blocks = Padding::blocks(problem_, device_);
    if (indexed || problem_.journal != nullptr || all_take_chunks()) return run<CheckKernel>();
    job_.schedule.entries = nullptr;
  }

  void layer() {
    Problem& inner = job_.problem;
    if (problem_.options.conv_width > 0) {
      for (const Qkv qkv : {kQuery, kKey, kValue}) {
        inner.conv[qkv].output = intermediate(workspace_.convolved[qkv], qkv);
      }
      run<ConvolveKernel>();
      write_histories();
      inner.q = inner.conv[kQuery].output;
      inner.k = inner.conv[kKey].output;
      inner.v = inner.conv[kValue].output;
    }
    if (!problem_.options.gated_norm || !problem_.o) return recurrence();
    inner.o = intermediate(workspace_.unnormalized, kValue);
    recurrence();
    inner.v = inner.o;
    inner.o = problem_.o;
    run<NormalizeKernel>();
  }

  [[nodiscard]] Tensor intermediate(float* data, Qkv qkv) const {
    Tensor tensor;
    tensor.data = reinterpret_cast<std::byte*>(data);
    tensor.rows = problem_.tokens;
    tensor.channel_stride = 1;
    tensor.head_stride = problem_.options.dim(qkv);
    tensor.row_stride = problem_.options.heads(qkv) * tensor.head_stride;
    return tensor;
  }

  [[nodiscard]] Tensor fork_states() const {
    const Options& options = problem_.options;
    const bool kv = options.state_layout == GDN_STATE_LAYOUT_KV;
    Tensor tensor;
    tensor.data = reinterpret_cast<std::byte*>(workspace_.fork_states);
    tensor.channel_stride = kv ? options.value_dim : 1;
    tensor.inner_stride = kv ? 1 : options.key_dim;
    tensor.head_stride = options.key_dim * options.value_dim;
    tensor.row_stride = options.value_heads * tensor.head_stride;
    return tensor;
  }

  void write_histories() {
    run<HistoryKernel<true>>();
    run<HistoryKernel<false>>();
  }

  void recurrence() {
    if (problem_.cu_seqlens) {
      chunks(ChunkBounds::of(job_.chunked, problem_.tokens, problem_.sequences));
    } else if (all_take_chunks()) {
      const auto each = pieces<int64_t>(problem_.tokens / problem_.sequences, kChunk);
      return chunks({problem_.sequences, problem_.sequences * each});
    }
    run<RecurrentKernel>();
  }

  void chunks(ChunkBounds most) {
    if (most.scans == 0) return;
    if (!device_.has_matrix_units) {
      error_ = "the plan was made for a GPU with matrix units, and the current one has none";
      return;
    }
    const Problem& inner = job_.problem;
    const ChunkFormat format = job_.store.format =
        ChunkFormat::of(inner.options, inner.q.dtype == GDN_BF16 && inner.k.dtype == GDN_BF16);
    if (format.per_channel) {
      run<PrepareChannelsKernel>(PrepareChannelsKernel::grid(job_, most.chunks));
    } else {
      run<PrepareScalarKernel>(PrepareScalarKernel::grid(job_, most.chunks));
    }
    const ScanShape shape = ScanShape::choose(job_, most.scans, device_);
    job_.scan_stages = shape.stages;
    job_.scanning_warps = shape.scanning_warps;
    format.key_tiles == 4 ? scan<4>(shape.grid) : scan<8>(shape.grid);
  }

  template <int kKeyTiles>
  void scan(const Grid& grid) {
    if (job_.store.format.parts == 1) return run<ScanKernel<kKeyTiles, 1, 1>>(grid);
    if (job_.store.format.key_parts == 1) return run<ScanKernel<kKeyTiles, 1, 2>>(grid);
    run<ScanKernel<kKeyTiles, 2, 2>>(grid);
  }

  template <class Kernel>
  void run() {
    run<Kernel>(Kernel::grid(job_));
  }

  template <class Kernel>
  void run(const Grid& grid) {
    for (int64_t first = 0; first < grid.blocks && error_ == nullptr; first += device_.max_blocks) {
      Grid piece = grid;
      piece.blocks = lesser(device_.max_blocks, grid.blocks - first);
      error_ = Runtime::template launch<Kernel>(device_, job_, piece, first, stream_);
    }
  }

  const Problem& problem_;
  DeviceTraits device_ = {};
  void* stream_;
  Workspace workspace_;
  Job job_;  // its problem reads and writes the intermediates in place of the caller's tensors
  const char* error_ = nullptr;
};

}  // namespace gdn::gpu::GDN_PLATFORM
