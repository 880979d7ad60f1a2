// The arithmetic of compact slots, for threads that hold any part of a state.
#pragma once

#include "core/compact.hpp"
#include "gpu/memory.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// A fraction of its column's scale, from the word that it shares with a neighbouring key.
GDN_DEVICE float dequantized(float word, bool odd_key) {
  const auto bits = same_bits<uint32_t>(word);
  return static_cast<float>(static_cast<int32_t>(odd_key ? bits & 0xffff0000U : bits << 16)) *
         kHighHalfUnit;
}

// Finds the scales of N columns, and rounds to them.
template <int N>
class ColumnScales {
 public:
  GDN_DEVICE ColumnScales() {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) largest_[n] = same_bits<uint32_t>(+kLeastScale);
  }

  // As integers, so that infinity and NaN win.
  GDN_DEVICE void cover(int n, float x) {
    const uint32_t magnitude = same_bits<uint32_t>(x) & 0x7fffffffU;
    largest_[n] = greater(largest_[n], magnitude);
    sums_[n] += magnitude;
  }

  // With the lane that holds other keys of the same columns.
  GDN_DEVICE void merge(int lane_mask) {
    const Words<N> largest = shuffle_xor(largest_, lane_mask);
    const Words<N> sums = shuffle_xor(sums_, lane_mask);
    GDN_UNROLL
    for (int n = 0; n < N; ++n) {
      largest_[n] = greater(largest_[n], largest[n]);
      sums_[n] += sums[n];
    }
  }

  [[nodiscard]] GDN_DEVICE float scale(int n) const {
    return same_bits<float>(GDN_SCALE_BITS(largest_[n], sums_[n]));
  }

  [[nodiscard]] GDN_DEVICE float to_units(int n) const {
    return rough_reciprocal(scale(n) * kShrink) * (kFullScale * kShrink);
  }

 private:
  static constexpr float kShrink = 0x1p-8F;  // keeps the largest scale's reciprocal normal

  Words<N> largest_;
  Words<N> sums_ = {};
};

GDN_DEVICE uint32_t quantized_pair(float even_key, float odd_key, float to_units) {
  return (same_bits<uint32_t>(fma(even_key, to_units, kInt16Rounder)) & 0xffffU) |
         same_bits<uint32_t>(fma(odd_key, to_units, kInt16Rounder)) << 16;
}

// kCount neighbouring columns of one key of the state. `first` is the key and the first column.
template <int kCount>
GDN_DEVICE Floats<kCount> load_compact_run(const CompactHead& record, Position first) {
  static_assert(CompactHead::kLineWords % kCount == 0);
  if (first.row >= record.keys()) return {};
  const auto run = [](const float* row) { return load_floats<kCount>(in_global_memory(row)); };
  Floats<kCount> state = run(record.base(first.row, first.column));
  if (record.is_int16()) {
    const Floats<kCount> scales = run(record.scales() + first.column);
    GDN_UNROLL
    for (int i = 0; i < kCount; ++i)
      state[i] = dequantized(state[i], first.row % 2 != 0) * scales[i];
  }
  const int logged = record.logged(first.column);
  GDN_NO_UNROLL
  for (int entry = 0; entry < logged; ++entry) {
    const float key = *in_global_memory(record.key(entry) + first.row);
    const float decay =
        *in_global_memory(record.decay(entry) + (record.per_channel() ? first.row : 0));
    const Floats<kCount> u = run(record.update(entry) + first.column);
    GDN_UNROLL
    for (int i = 0; i < kCount; ++i) state[i] = fma(key, u[i], state[i] * decay);
  }
  return state;
}

}  // namespace gdn::gpu::GDN_PLATFORM
