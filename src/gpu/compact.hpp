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

  // As integers, so that infinity and NaN win. Such a scale spoils its whole column.
  GDN_DEVICE void cover(int n, float x) {
    largest_[n] = greater(largest_[n], same_bits<uint32_t>(x) & 0x7fffffffU);
  }

  // With the lane that holds other keys of the same columns.
  GDN_DEVICE void merge(int lane_mask) {
    const Words<N> others = shuffle_xor(largest_, lane_mask);
    GDN_UNROLL
    for (int n = 0; n < N; ++n) largest_[n] = greater(largest_[n], others[n]);
  }

  [[nodiscard]] GDN_DEVICE const Words<N>& bits() const { return largest_; }

  [[nodiscard]] GDN_DEVICE float to_units(int n) const {
    return rough_reciprocal(same_bits<float>(largest_[n]) * kShrink) * (kFullScale * kShrink);
  }

 private:
  static constexpr float kShrink = 0x1p-8F;  // keeps the largest scale's reciprocal normal

  Words<N> largest_;
};

GDN_DEVICE uint32_t quantized_pair(float even_key, float odd_key, float to_units) {
  return (same_bits<uint32_t>(fma(even_key, to_units, kInt16Rounder)) & 0xffffU) |
         same_bits<uint32_t>(fma(odd_key, to_units, kInt16Rounder)) << 16;
}

// kCount elements of the state, one at a time. The n-th has the key origin.row + step(n).row, and
// likewise its column, which lies in the same panel of the base as the origin's. Keys past the
// record's are zeros.
template <int kCount, class Step>
GDN_DEVICE Floats<kCount> load_compact(const CompactHead& record, Position origin, Step step) {
  Floats<kCount> state = {};
  if (origin.column >= record.columns()) return state;
  const auto for_each = [&](auto body) {
    const int keys = opaque(record.keys() - origin.row);  // or every test is kept in a register
    GDN_UNROLL
    for (int n = 0; n < kCount; ++n) {
      if (step(n).row < keys) body(state[n], step(n).row, step(n).column);
    }
  };

  const float* base = in_global_memory(record.base(origin.row, origin.column));
  if (record.is_int16()) {
    const float* scales = in_global_memory(record.scales() + origin.column);
    for_each([&](float& s, int key, int column) {
      const float word = base[key / 2 * CompactHead::kLineWords + column];
      s = dequantized(word, ((origin.row | key) & 1) != 0) * scales[column];
    });
  } else {
    for_each(
        [&](float& s, int key, int column) { s = base[key * CompactHead::kLineWords + column]; });
  }

  const int logged = record.logged(origin.column);
  GDN_NO_UNROLL
  for (int entry = 0; entry < logged; ++entry) {
    const float* keys = in_global_memory(record.key(entry) + origin.row);
    const float* update = in_global_memory(record.update(entry) + origin.column);
    const bool per_channel = record.per_channel();
    const float* decay = in_global_memory(record.decay(entry) + (per_channel ? origin.row : 0));
    const float scalar = *in_global_memory(record.decay(entry));
    for_each([&](float& s, int key, int column) {
      s = fma(keys[key], update[column], s * (per_channel ? decay[key] : scalar));
    });
  }
  return state;
}

}  // namespace gdn::gpu::GDN_PLATFORM
