// Moves a thread's share of a Plane to and from registers, in vectors where the plane allows it.
//
// The share is kRuns pieces of rows, each kWidth columns long. Run r starts at origin + step(r), in
// a column that is a multiple of kWidth.
#pragma once

#include "gpu/memory.hpp"

namespace gdn::gpu::GDN_PLATFORM {

template <int kRuns, int kWidth>
using Runs = Array<Floats<kWidth>, kRuns>;

// An address `bytes` further on. Unless it is sure to be used, it may lie outside any buffer.
GDN_DEVICE std::byte* moved(std::byte* address, int64_t bytes, Packing packing) {
  if (packing != Packing::kAny) return address + bytes;
  const auto sum = static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) + bytes);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return in_global_memory(reinterpret_cast<std::byte*>(opaque(sum)));
}

// Calls body(address, run, i) for each vector that lies inside the plane.
template <class Stored, int kRuns, int kWidth, class Step, class Body>
GDN_DEVICE void for_each_vector(Plane plane, Position origin, Step step, Body body) {
  if (kWidth > 1) plane.column_bytes = sizeof(Stored);
  if (plane.packing == Packing::kWhole) plane.row_bytes = plane.columns * int{sizeof(Stored)};
  plane = plane.from(origin);
  std::byte* address = in_global_memory(plane.data);
  Position previous = {0, 0};
  GDN_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    // The steps between runs repeat, so adding them is far cheaper than multiplying by strides.
    // With packed rows they are constants, and become part of the instructions.
    const Position at = step(run);
    address = moved(address,
                    (at.row - previous.row) * plane.row_bytes +
                        (at.column - previous.column) * plane.column_bytes,
                    plane.packing);
    previous = at;
    GDN_UNROLL
    for (int i = 0; i < kWidth; i += vector_size<Stored>(kWidth)) {
      if (plane.holds(at.row, at.column + i)) body(reinterpret_cast<Stored*>(address) + i, run, i);
    }
  }
}

// Every load is under way before the first is converted.
template <class Stored, int kRuns, int kWidth, class Step>
GDN_DEVICE Runs<kRuns, kWidth> load_vectors(const Plane& plane, Position origin, Step step) {
  constexpr int kCount = vector_size<Stored>(kWidth);
  // As whole words, or the compiler takes 16-bit elements apart as each vector arrives.
  using Vector = Words<kCount == 1 ? 1 : kCount * sizeof(Stored) / 4>;
  Array<Array<Vector, kWidth / kCount>, kRuns> vectors = {};
  for_each_vector<Stored, kRuns, kWidth>(plane, origin, step, [&](Stored* from, int run, int i) {
    if constexpr (sizeof(Stored) * kCount < sizeof(Vector)) {
      vectors[run][i] = {*from};
    } else {
      vectors[run][i / kCount] = load_vector<Vector>(from);
    }
  });
  Runs<kRuns, kWidth> runs;
  const auto convert = [&](gdn_dtype dtype) {
    GDN_UNROLL
    for (int n = 0; n < kRuns * kWidth; ++n) {
      constexpr int kPerWord = 4 / sizeof(Stored);
      const uint32_t word = vectors[n / kWidth][n % kWidth / kCount][n % kCount / kPerWord];
      runs[n / kWidth][n % kWidth] = widen(word, n % kCount % kPerWord, dtype);
    }
  };
  if constexpr (sizeof(Stored) == 4) {
    convert(GDN_F32);
  } else {
    plane.dtype == GDN_F16 ? convert(GDN_F16) : convert(GDN_BF16);
  }
  return runs;
}

template <class Stored, int kRuns, int kWidth, class Step>
GDN_DEVICE void store_vectors(const Plane& plane, Position origin, Step step,
                              const Runs<kRuns, kWidth>& runs) {
  constexpr int kCount = vector_size<Stored>(kWidth);
  for_each_vector<Stored, kRuns, kWidth>(plane, origin, step, [&](Stored* to, int run, int i) {
    if constexpr (sizeof(Stored) * kCount < 4) {
      *to = static_cast<Stored>(narrow(runs[run][i], 0, plane.dtype));
    } else {
      Words<sizeof(Stored) * kCount / 4> vector;
      GDN_UNROLL
      for (int j = 0; j < kCount; j += 4 / sizeof(Stored)) {
        if constexpr (sizeof(Stored) == 4) {
          vector[j] = same_bits<uint32_t>(runs[run][i + j]);
        } else {
          vector[j / 2] = narrow(runs[run][i + j], runs[run][i + j + 1], plane.dtype);
        }
      }
      store_global(to, vector);
    }
  });
}

// Odd strides are rare, so their path is a loop, to keep the kernels small. It picks its run by
// comparison, since an index that is not a constant would move the runs out of the registers.
template <int kRuns, int kWidth, class Step>
GDN_DEVICE Runs<kRuns, kWidth> load_elements(const Plane& plane, Step step) {
  Runs<kRuns, kWidth> runs = {};
  GDN_NO_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    const auto [row, column] = step(run);
    GDN_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const float x = plane.get(row, column + i);
      GDN_UNROLL
      for (int r = 0; r < kRuns; ++r) runs[r][i] = choose(r == run, x, runs[r][i]);
    }
  }
  return runs;
}

template <int kRuns, int kWidth, class Step>
GDN_DEVICE void store_elements(const Plane& plane, Step step, const Runs<kRuns, kWidth>& runs) {
  GDN_NO_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    const auto [row, column] = step(run);
    GDN_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      float x = 0;
      GDN_UNROLL
      for (int r = 0; r < kRuns; ++r) x = choose(r == run, runs[r][i], x);
      plane.set(row, column + i, x);
    }
  }
}

template <int kRuns, int kWidth, class Step>
GDN_DEVICE Runs<kRuns, kWidth> load_runs(const Plane& plane, Position origin, Step step) {
  if (plane.rows == 0) return {};
  if (!plane.has_vectors<kWidth>()) return load_elements<kRuns, kWidth>(plane.from(origin), step);
  return plane.dtype == GDN_F32 ? load_vectors<float, kRuns, kWidth>(plane, origin, step)
                                : load_vectors<uint16_t, kRuns, kWidth>(plane, origin, step);
}

template <int kRuns, int kWidth, class Step>
GDN_DEVICE void store_runs(const Plane& plane, Position origin, Step step,
                           const Runs<kRuns, kWidth>& runs) {
  if (plane.rows == 0) return;
  if (!plane.has_vectors<kWidth>()) return store_elements(plane.from(origin), step, runs);
  if (plane.dtype == GDN_F32) return store_vectors<float>(plane, origin, step, runs);
  store_vectors<uint16_t>(plane, origin, step, runs);
}

// Runs that lie `columns` apart in one row.
struct AlongRow {
  int columns;

  GDN_DEVICE Position operator()(int run) const { return {0, run * columns}; }
};

template <int kWidth>
GDN_DEVICE Floats<kWidth> load_run(const Plane& plane, Position origin) {
  return load_runs<1, kWidth>(plane, origin, AlongRow{})[0];
}

template <int kWidth>
GDN_DEVICE void store_run(const Plane& plane, Position origin, const Floats<kWidth>& run) {
  store_runs(plane, origin, AlongRow{}, Runs<1, kWidth>{run});
}

}  // namespace gdn::gpu::GDN_PLATFORM
