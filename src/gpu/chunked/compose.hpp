// Takes a sequence's state through the summaries of its segments, S <- A S + B in fp32, and leaves
// in each segment's slot the state that it starts from. A block takes eight value columns of one
// head, and a thread one key of them.
#pragma once

#include "gpu/chunked/tasks.hpp"
#include "gpu/compact.hpp"
#include "gpu/heads.hpp"
#include "gpu/runs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct ComposeArguments {
  static constexpr int kColumns = 8;

  Options options;
  const Composition* compositions;
  const int32_t* count;
  Tensor state_in, kept;

  [[nodiscard]] GDN_HOST_DEVICE int blocks_per_head() const {
    return pieces(options.value_dim, +kColumns);
  }

  [[nodiscard]] Grid grid(int64_t most) const {
    return {most * options.value_heads * blocks_per_head(), kMaxChunkedKeyDim,
            2 * kMaxChunkedKeyDim * kColumns * int{sizeof(float)}};
  }

  [[nodiscard]] bool suits_fixed_heads() const { return has_fixed_heads(options); }
};

template <int kDim>
struct ComposeKernel {
  using Arguments = ComposeArguments;
  static constexpr int kMaxThreads = kMaxChunkedKeyDim;
  static constexpr int kMinBlocks = 2;
  static constexpr int kColumns = Arguments::kColumns;

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const Heads heads = Heads::of<kDim>(args.options);
    const auto [index, place] =
        divide(block.index, args.options.value_heads * args.blocks_per_head());
    if (index >= *args.count) return;
    const Composition job = args.compositions[index];
    const int head = place / args.blocks_per_head();
    const Position own = {block.thread, place % args.blocks_per_head() * kColumns};
    const auto plane = [&](const Tensor& buffer, int64_t slot) {
      return slot_plane(buffer, slot, head, heads.key_dim, heads.value_dim);
    };
    const auto load = [&](const Plane& from) {
      return load_runs<kColumns, 1>(from, own, AlongRow{1});
    };

    const Tensor& first = job.from.kept ? args.kept : args.state_in;
    auto state = first.is_compact() && job.from.slot >= 0
                     ? same_bits<Runs<kColumns, 1>>(load_compact_run<kColumns>(
                           {first, job.from.slot, head, heads.key_dim, heads.value_dim}, own))
                     : load(plane(first, job.from.slot));
    GDN_NO_UNROLL
    for (int i = 0; i < job.segments; ++i) {
      const Plane summary = plane(args.kept, job.first_slot + i);
      const bool has_summary = i + 1 < job.segments || job.carry_slot >= 0;
      auto next = load(has_summary ? summary : Plane{});
      store_runs(summary, own, AlongRow{1}, state);
      if (!has_summary) return;

      float* shared = &block.shared_as<float>() + i % 2 * kMaxThreads * kColumns;
      store_floats(shared + own.row * kColumns, same_bits<Floats<kColumns>>(state));
      barrier();
      // A's columns follow B's, and each is contiguous.
      const float* row =
          summary.at<float>(lesser(own.row, heads.key_dim - 1), round_up(heads.value_dim, kTile));
      multiply_add(next, row, shared, heads.key_dim);
      state = next;
    }
    store_runs(plane(args.kept, job.carry_slot), own, AlongRow{1}, state);
  }

 private:
  GDN_DEVICE static void multiply_add(Runs<kColumns, 1>& sums, const float* row, const float* state,
                                      int keys) {
    constexpr int kAtOnce = kDim == kAnyDim ? 1 : 64;
    GDN_NO_UNROLL
    for (int first = 0; first < keys; first += kAtOnce) {
      Floats<kAtOnce> a;
      GDN_UNROLL
      for (int j = 0; j < kAtOnce; ++j) a[j] = row[(first + j) * keys];
      GDN_UNROLL
      for (int j = 0; j < kAtOnce; ++j) {
        const auto s = load_floats<kColumns>(state + (first + j) * kColumns);
        GDN_UNROLL
        for (int c = 0; c < kColumns; ++c) sums[c][0] = fma(a[j], s[c], sums[c][0]);
      }
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
