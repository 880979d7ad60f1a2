// The convolution of a whole chunk, in vectors. Inputs come straight from global memory, where
// the neighbouring tokens have usually brought them into the cache. Taps and history, whose layouts
// seldom suit vectors, pass through shared memory.
#pragma once

#include "gpu/chunked/rows.hpp"
#include "gpu/chunked/tasks.hpp"
#include "gpu/layer/window.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class ChunkFilter {
 public:
  // A row for the bias, one for each tap, and one for each token of the history.
  GDN_HOST_DEVICE static int shared_bytes(const Options& options) {
    return 2 * options.conv_width * kSlab * int{sizeof(float)};
  }

  GDN_DEVICE ChunkFilter(const Source& source, const Parents& parents, Heads heads,
                         const Chunk& chunk, const Block& block)
      : source_(source),
        parents_(parents),
        heads_(heads),
        chunk_(chunk),
        place_{opaque(block.thread)},
        shared_(reinterpret_cast<float*>(block.shared)) {}

  // The thread's part of the slab from `column`; zeros past the chunk's end. The inputs also go to
  // `raw`. The whole block has to call it.
  [[nodiscard]] GDN_DEVICE RowSlice convolve(QkvHead where, int column, const Plane& raw) const {
    const Plane rows = heads_.rows(source_.inputs.input(where.qkv), where.qkv, chunk_.sequence,
                                   chunk_.start, chunk_.length, where.head);
    const Position line = {place_.row(), column + place_.first_channel(0) * RowPlace::kRuns};
    if (rows.holds(line.row, line.column)) prefetch(rows.at(line.row, line.column));
    barrier();  // the previous slab is done with
    stage(where, column + place_.thread);
    barrier();
    if (place_.row() >= chunk_.length) return {};

    const int64_t start = chunk_.entry().sequence.start;
    const int64_t before = chunk_.start - start;
    const Lineage lineage(parents_, chunk_.sequence, start);
    RowSlice sums;
    place_.for_each_in(bias(), [&](int run, int i, float x) { sums[run][i] = x; });
    RowSlice x;
    GDN_NO_UNROLL
    for (int tap = 0; tap < width(); ++tap) {
      const int64_t position = lineage.ancestor(before + place_.row(), width() - 1 - tap);
      if (position >= 0) {
        x = place_.load(rows.only(static_cast<int>(position - before)), 0, column);
      } else {
        place_.for_each_in(history(static_cast<int>(position)),
                           [&](int run, int i, float old) { x[run][i] = old; });
      }
      place_.for_each_in(weights(tap), [&](int run, int i, float weight) {
        sums[run][i] = fma(weight, x[run][i], sums[run][i]);
      });
    }
    place_.store(raw, x, column);
    return activated(sums, source_.options.conv_activation);
  }

 private:
  [[nodiscard]] GDN_DEVICE int width() const { return source_.options.conv_width; }
  [[nodiscard]] GDN_DEVICE float* bias() const { return shared_; }
  [[nodiscard]] GDN_DEVICE float* weights(int tap) const { return shared_ + (1 + tap) * kSlab; }
  [[nodiscard]] GDN_DEVICE float* history(int position) const {
    return shared_ + (2 * width() + position) * kSlab;
  }

  GDN_DEVICE void stage(QkvHead where, int channel) const {
    static_assert(kRowThreads == kSlab && GDN_MAX_CONV_WIDTH <= kChunk);
    const ConvInput& conv = source_.conv[where.qkv];
    const int channels = heads_.dim(where.qkv);
    const Fetched offset = slot_plane(conv.bias, 0, where.head, channels, 1).fetch(channel, 0);
    stage_taps(slot_plane(conv.weight, 0, where.head, channels, width()), channel, width(),
               weights(0));
    bias()[place_.thread] = offset.value();
    const Sequence& sequence = chunk_.entry().sequence;
    // In a tree, any chunk may hold a node that is near the root.
    if (chunk_.start != sequence.start && !parents_.parent_ids) return;
    stage_taps(slot_plane(conv.history, sequence.read_slot, where.head, channels, width() - 1),
               channel, width() - 1, history(1 - width()));
  }

  GDN_DEVICE void stage_taps(const Plane& plane, int channel, int count, float* to) const {
    constexpr int kAtOnce = 4;
    GDN_NO_UNROLL
    for (int first = 0; first < count; first += kAtOnce) {
      Array<Fetched, kAtOnce> taps;
      GDN_UNROLL
      for (int i = 0; i < kAtOnce; ++i) taps[i] = plane.fetch(channel, first + i);
      GDN_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < count) to[(first + i) * kSlab + place_.thread] = taps[i].value();
      }
    }
  }

  const Source& source_;
  const Parents& parents_;
  Heads heads_;
  const Chunk& chunk_;
  RowPlace place_;
  float* shared_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
