// Reads and writes the caller's tensors, whatever their types and strides, as fp32.
#pragma once

#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// The number in a word; for 16-bit types, that in its lower (0) or upper (1) half.
GDN_DEVICE float widen(uint32_t word, int half, gdn_dtype dtype) {
  if (dtype == GDN_F32) return same_bits<float>(word);
  const uint32_t bits = word >> 16 * half;
  return dtype == GDN_BF16 ? same_bits<float>(bits << 16) : from_f16(static_cast<uint16_t>(bits));
}

// A word of two numbers of a 16-bit type.
GDN_DEVICE uint32_t narrow(float low, float high, gdn_dtype dtype) {
  return dtype == GDN_BF16 ? to_bf16_pair(low, high) : to_f16(low) | uint32_t{to_f16(high)} << 16;
}

// The elements that one access takes from a run of `width`. Stored is float or uint16_t.
template <class Stored>
GDN_HOST_DEVICE constexpr int vector_size(int width) {
  return lesser<int>(width, 16 / sizeof(Stored));
}

// A strided matrix in global memory. It reads as zeros outside its bounds, where writes are
// dropped, which lets kernels work on padded shapes. An absent tensor gives a matrix with no rows.
struct Plane {
  std::byte* data;
  gdn_dtype dtype;
  int rows, columns;
  int64_t row_bytes, column_bytes;

  [[nodiscard]] GDN_DEVICE bool holds(int row, int column) const {
    return row < rows && column < columns;
  }

  template <class Stored = std::byte>
  [[nodiscard]] GDN_DEVICE Stored* at(int row, int column) const {
    return in_global_memory(
        reinterpret_cast<Stored*>(data + row * row_bytes + column * column_bytes));
  }

  [[nodiscard]] GDN_DEVICE float get(int row, int column) const {
    if (!holds(row, column)) return 0;
    return dtype == GDN_F32 ? *at<float>(row, column) : widen(*at<uint16_t>(row, column), 0, dtype);
  }

  GDN_DEVICE void set(int row, int column, float x) const {
    if (!holds(row, column)) return;
    if (dtype == GDN_F32) {
      *at<float>(row, column) = x;
    } else {
      *at<uint16_t>(row, column) = static_cast<uint16_t>(narrow(x, 0, dtype));
    }
  }

  [[nodiscard]] GDN_DEVICE Plane transposed() const {
    return {data, dtype, columns, rows, column_bytes, row_bytes};
  }

  // The part at and after `origin`. Left to itself, the compiler would test every element's bounds
  // ahead of the enclosing loops and run out of registers.
  [[nodiscard]] GDN_DEVICE Plane from(Position origin) const {
    Plane part = *this;
    part.data += origin.row * row_bytes + origin.column * column_bytes;
    part.rows = opaque(rows - origin.row);
    part.columns = opaque(columns - origin.column);
    return part;
  }

  // Whether runs of kWidth columns consist of aligned vectors, each wholly inside or outside.
  template <int kWidth>
  [[nodiscard]] GDN_DEVICE bool has_vectors() const {
    const int count = dtype == GDN_F32 ? vector_size<float>(kWidth) : vector_size<uint16_t>(kWidth);
    const int size = dtype == GDN_F32 ? 4 : 2;
    const uintptr_t starts = reinterpret_cast<uintptr_t>(data) | (rows > 1 ? row_bytes : 0);
    return kWidth == 1 || (column_bytes == size && (columns & (count - 1)) == 0 &&
                           (starts & (count * size - 1)) == 0);
  }
};

GDN_DEVICE Plane plane_of(const Tensor& tensor, std::byte* data, int rows, int columns,
                          int64_t row_stride, int64_t column_stride) {
  const int64_t size = element_bytes(tensor.dtype);
  return {data, tensor.dtype, rows, columns, row_stride * size, column_stride * size};
}

// One head's channels in `count` tokens of a sequence, from `first`, counted through the batch.
GDN_DEVICE Plane token_plane(const Tensor& tensor, int64_t sequence, int64_t first, int count,
                             int head, int channels) {
  if (!tensor) return {};
  return plane_of(tensor, tensor.at(first, head, sequence), count, channels, tensor.row_stride,
                  tensor.channel_stride);
}

// One head of a slot: a state as K x V, or a history or weights as channels x taps.
GDN_DEVICE Plane slot_plane(const Tensor& tensor, int64_t slot, int head, int rows, int columns) {
  if (!tensor || slot < 0) return {};
  return plane_of(tensor, tensor.at(slot, head), rows, columns, tensor.channel_stride,
                  tensor.inner_stride);
}

GDN_DEVICE Plane dense_plane(float* data, int rows, int columns) {
  constexpr int64_t kSize = sizeof(float);
  return {reinterpret_cast<std::byte*>(data), GDN_F32, rows, columns, columns * kSize, kSize};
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
