// Reads and writes the caller's tensors, whatever their types and strides, as fp32.
#pragma once

#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// An element is stored as float or, for both 16-bit types, as uint16_t.
GDN_DEVICE float widen(float stored, gdn_dtype /*dtype*/) { return stored; }
GDN_DEVICE float widen(uint16_t stored, gdn_dtype dtype) {
  return dtype == GDN_BF16 ? same_bits<float>(uint32_t{stored} << 16) : from_f16(stored);
}

template <class Stored>
GDN_DEVICE Stored narrow(float x, gdn_dtype dtype) {
  if constexpr (sizeof(Stored) == sizeof(float)) {
    return x;
  } else {
    return dtype == GDN_BF16 ? static_cast<uint16_t>(to_bf16_pair(x, 0)) : to_f16(x);
  }
}

// A strided matrix. It reads as zeros outside its bounds, where writes are dropped, which lets
// kernels work on padded shapes. An absent tensor gives a matrix with no rows.
struct Plane {
  std::byte* data;
  gdn_dtype dtype;
  int rows, columns;
  int64_t row_stride, column_stride;

  [[nodiscard]] GDN_DEVICE bool holds(int row, int column) const {
    return row < rows && column < columns;
  }

  template <class Stored>
  [[nodiscard]] GDN_DEVICE Stored* at(int row, int column) const {
    return reinterpret_cast<Stored*>(data) + row * row_stride + column * column_stride;
  }

  [[nodiscard]] GDN_DEVICE std::byte* address(int row, int column) const {
    return data + (row * row_stride + column * column_stride) * element_bytes(dtype);
  }

  [[nodiscard]] GDN_DEVICE float get(int row, int column) const {
    if (!holds(row, column)) return 0;
    return dtype == GDN_F32 ? *at<float>(row, column) : widen(*at<uint16_t>(row, column), dtype);
  }

  GDN_DEVICE void set(int row, int column, float x) const {
    if (!holds(row, column)) return;
    if (dtype == GDN_F32) {
      *at<float>(row, column) = x;
    } else {
      *at<uint16_t>(row, column) = narrow<uint16_t>(x, dtype);
    }
  }

  [[nodiscard]] GDN_DEVICE Plane transposed() const {
    return {data, dtype, columns, rows, column_stride, row_stride};
  }

  // Whether each run of kCount columns is one aligned vector, wholly inside or outside.
  template <class Stored, int kCount>
  [[nodiscard]] GDN_DEVICE bool has_vectors() const {
    return column_stride == 1 && columns % kCount == 0 && row_stride % kCount == 0 &&
           reinterpret_cast<uintptr_t>(data) % (kCount * sizeof(Stored)) == 0;
  }
};

// One head's channels in `count` tokens of a sequence, from `first`, counted through the batch.
GDN_DEVICE Plane token_plane(const Tensor& tensor, int64_t sequence, int64_t first, int count,
                             int head, int channels) {
  if (!tensor) return {};
  return {tensor.at(first, head, sequence),
          tensor.dtype,
          count,
          channels,
          tensor.row_stride,
          tensor.channel_stride};
}

// One head of a slot: a state as K x V, or a history or weights as channels x taps.
GDN_DEVICE Plane slot_plane(const Tensor& tensor, int64_t slot, int head, int rows, int columns) {
  if (!tensor || slot < 0) return {};
  return {tensor.at(slot, head), tensor.dtype,       rows, columns,
          tensor.channel_stride, tensor.inner_stride};
}

GDN_DEVICE Plane dense_plane(float* data, int rows, int columns) {
  return {reinterpret_cast<std::byte*>(data), GDN_F32, rows, columns, columns, 1};
}

// kRuns pieces of rows, each kWidth columns long and starting at a multiple of kWidth.
template <int kRuns, int kWidth>
using Runs = Array<Floats<kWidth>, kRuns>;

// Calls `vector` for each whole vector of the runs where the plane allows it, else `element` for
// each of their elements, with the address, the run and the place in it.
template <class Stored, int kRuns, int kWidth, class Start, class OnVector, class OnElement>
GDN_DEVICE void visit_runs(const Plane& plane, Start start, OnVector vector, OnElement element) {
  constexpr int kCount = lesser<int>(kWidth, 16 / sizeof(Stored));
  const auto visit = [&](int step, auto action) {
    GDN_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const Position first = start(run);
      Stored* address = plane.at<Stored>(first.row, first.column);
      GDN_UNROLL
      for (int i = 0; i < kWidth; i += step) {
        if (plane.holds(first.row, first.column + i)) {
          action(address + i * plane.column_stride, run, i);
        }
      }
    }
  };
  if constexpr (kCount > 1) {
    if (plane.has_vectors<Stored, kCount>()) return visit(kCount, vector);
  }
  visit(1, element);
}

// Every load is under way before the first is converted.
template <class Stored, int kRuns, int kWidth, class Start>
GDN_DEVICE Runs<kRuns, kWidth> load_runs_as(const Plane& plane, Start start) {
  constexpr int kCount = lesser<int>(kWidth, 16 / sizeof(Stored));
  Array<Array<Array<Stored, kCount>, kWidth / kCount>, kRuns> stored = {};
  visit_runs<Stored, kRuns, kWidth>(
      plane, start,
      [&](const auto* from, int run, int i) {
        stored[run][i / kCount] = load_vector<Array<Stored, kCount>>(from);
      },
      [&](const Stored* from, int run, int i) { stored[run][i / kCount][i % kCount] = *from; });
  Runs<kRuns, kWidth> runs;
  GDN_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    GDN_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      runs[run][i] = widen(stored[run][i / kCount][i % kCount], plane.dtype);
    }
  }
  return runs;
}

template <class Stored, int kRuns, int kWidth, class Start>
GDN_DEVICE void store_runs_as(const Plane& plane, Start start, const Runs<kRuns, kWidth>& runs) {
  constexpr int kCount = lesser<int>(kWidth, 16 / sizeof(Stored));
  visit_runs<Stored, kRuns, kWidth>(
      plane, start,
      [&](auto* to, int run, int i) {
        Array<Stored, kCount> vector;
        GDN_UNROLL
        for (int j = 0; j < kCount; ++j) vector[j] = narrow<Stored>(runs[run][i + j], plane.dtype);
        store_vector(to, vector);
      },
      [&](Stored* to, int run, int i) { *to = narrow<Stored>(runs[run][i], plane.dtype); });
}

// `start(run)` is the Position at which a run begins.
template <int kRuns, int kWidth, class Start>
GDN_DEVICE Runs<kRuns, kWidth> load_runs(const Plane& plane, Start start) {
  if (plane.rows == 0) return {};
  return plane.dtype == GDN_F32 ? load_runs_as<float, kRuns, kWidth>(plane, start)
                                : load_runs_as<uint16_t, kRuns, kWidth>(plane, start);
}

template <int kRuns, int kWidth, class Start>
GDN_DEVICE void store_runs(const Plane& plane, Start start, const Runs<kRuns, kWidth>& runs) {
  if (plane.rows == 0) return;
  if (plane.dtype == GDN_F32) {
    store_runs_as<float>(plane, start, runs);
  } else {
    store_runs_as<uint16_t>(plane, start, runs);
  }
}

// kCount floats of shared memory or the workspace, 16-byte aligned.
template <int kCount>
GDN_DEVICE Floats<kCount> load_floats(const float* from) {
  Array<Floats<4>, kCount / 4> quads;
  GDN_UNROLL
  for (int i = 0; i < kCount / 4; ++i) quads[i] = load_vector<Floats<4>>(from + 4 * i);
  return same_bits<Floats<kCount>>(quads);
}

template <int kCount>
GDN_DEVICE void store_floats(float* to, const Floats<kCount>& x) {
  GDN_UNROLL
  for (int i = 0; i < kCount; i += 4) {
    store_vector(to + i, Floats<4>{x[i], x[i + 1], x[i + 2], x[i + 3]});
  }
}

}  // namespace gdn::gpu::GDN_PLATFORM
