// How a block of 128 threads holds 128 channels of a chunk's tokens: four threads share a token's
// row, in runs of eight channels.
#pragma once

#include "gpu/chunked/records.hpp"
#include "gpu/inputs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kRowThreads = 128;
constexpr int kSlab = 128;  // channels

struct RowPlace {
  static constexpr int kRuns = kSlab / 32;
  static constexpr int kWidth = 8;
  using Slice = Runs<kRuns, kWidth>;

  int thread;

  [[nodiscard]] GDN_DEVICE int row() const { return thread / kSubwarp * 8 + thread % 8; }
  [[nodiscard]] GDN_DEVICE bool leads_row() const { return thread % kSubwarp < 8; }
  [[nodiscard]] GDN_DEVICE static LaneGroup row_lanes() { return {4, 8}; }
  [[nodiscard]] GDN_DEVICE int first_channel(int run) const {
    return (run * 4 + thread % kSubwarp / 8) * kWidth;
  }

  // The slab starts at `column` of the plane.

  [[nodiscard]] GDN_DEVICE Slice load(const Plane& rows, int at_row, int column = 0) const {
    return load_runs<kRuns, kWidth>(rows, {at_row, column + first_channel(0)},
                                    AlongRow{4 * kWidth});
  }

  GDN_DEVICE void store(const Plane& rows, const Slice& x, int column = 0) const {
    store_runs(rows, {row(), column + first_channel(0)}, AlongRow{4 * kWidth}, x);
  }

  template <class Body>
  GDN_DEVICE static void for_each(Body body) {
    GDN_UNROLL
    for (int n = 0; n < kRuns * kWidth; ++n) body(n / kWidth, n % kWidth);
  }

  // Calls body(run, i, x) for each of the thread's channels x in an aligned row of floats.
  template <class Body>
  GDN_DEVICE void for_each_in(const float* slab, Body body) const {
    GDN_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const auto x = load_floats<kWidth>(slab + first_channel(run));
      GDN_UNROLL
      for (int i = 0; i < kWidth; ++i) body(run, i, x[i]);
    }
  }
};

using RowSlice = RowPlace::Slice;

}  // namespace gdn::gpu::GDN_PLATFORM
