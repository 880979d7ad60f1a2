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

// A number that may still be on its way. A thread waits only when it uses one, so several can be
// fetched in the time of one.
struct Fetched {
  uint32_t word = 0;
  gdn_dtype dtype = GDN_F32;

  [[nodiscard]] GDN_DEVICE float value() const {
    const float shifted = same_bits<float>(word << (dtype == GDN_F32 ? 0 : 16));
    return choose(dtype == GDN_F16, from_f16(static_cast<uint16_t>(word)), shifted);
  }
};

// 0 unless it is `wanted`.
GDN_DEVICE Fetched fetch_number(const std::byte* data, int64_t offset, gdn_dtype dtype,
                                bool wanted) {
  return {load_number(reinterpret_cast<uintptr_t>(data) + offset, dtype == GDN_F32, wanted), dtype};
}

GDN_DEVICE void store_number(std::byte* to, gdn_dtype dtype, float x) {
  if (dtype == GDN_F32) {
    *reinterpret_cast<float*>(to) = x;
  } else {
    *reinterpret_cast<uint16_t*>(to) = static_cast<uint16_t>(narrow(x, 0, dtype));
  }
}

// Evenly spaced numbers in global memory, with no bounds. Without data it reads as zeros.
struct Strand {
  std::byte* data = nullptr;
  int64_t step = 0;
  gdn_dtype dtype = GDN_F32;

  [[nodiscard]] GDN_DEVICE Fetched fetch(int64_t i = 0, bool wanted = true) const {
    return fetch_number(data, i * step, dtype, wanted && data != nullptr);
  }
  GDN_DEVICE void set(int64_t i, float x) const {
    store_number(in_global_memory(data + i * step), dtype, x);
  }
};

// What the host has made sure of. As a constant in a kernel, it removes tests and slower paths.
enum class Packing : int {
  kAny,
  kRows,   // of aligned vectors, and no access goes past a row's end
  kWhole,  // the rows also follow each other, and all are there if any is
};

// A strided matrix in global memory. It reads as zeros outside its bounds, where writes are
// dropped, which lets kernels work on padded shapes. An absent tensor gives a matrix with no rows.
struct Plane {
  std::byte* data;
  gdn_dtype dtype;
  int rows, columns;
  int64_t row_bytes, column_bytes;
  Packing packing = Packing::kAny;

  [[nodiscard]] GDN_DEVICE bool holds(int row, int column) const {
    return packing == Packing::kWhole ||
           (row < rows && (packing == Packing::kRows || column < columns));
  }

  template <class Stored = std::byte>
  [[nodiscard]] GDN_DEVICE Stored* at(int row, int column) const {
    return in_global_memory(
        reinterpret_cast<Stored*>(data + row * row_bytes + column * column_bytes));
  }

  [[nodiscard]] GDN_DEVICE Fetched fetch(int row, int column) const {
    return fetch_number(data, row * row_bytes + column * column_bytes, dtype, holds(row, column));
  }

  [[nodiscard]] GDN_DEVICE float get(int row, int column) const {
    return fetch(row, column).value();
  }

  GDN_DEVICE void set(int row, int column, float x) const {
    if (holds(row, column)) store_number(at(row, column), dtype, x);
  }

  // A row that is known to be there, which may come before the first.
  [[nodiscard]] GDN_DEVICE Plane only(int row) const {
    return {data + row * row_bytes, dtype, 1, columns, row_bytes, column_bytes, packing};
  }

  // Without data if the plane has no such row.
  [[nodiscard]] GDN_DEVICE Strand strand(int row) const {
    return {row < rows ? data + row * row_bytes : nullptr, column_bytes, dtype};
  }

  [[nodiscard]] GDN_DEVICE Plane transposed() const {
    return {data, dtype, columns, rows, column_bytes, row_bytes};
  }

  // `width` is its number of columns, which the compiler may have lost sight of.
  [[nodiscard]] GDN_DEVICE Plane packed(Packing known, int width) const {
    return {data, dtype, rows, width, row_bytes, column_bytes, known};
  }

  // The part at and after `origin`. Left to itself, the compiler would test every element's bounds
  // ahead of the enclosing loops and run out of registers.
  [[nodiscard]] GDN_DEVICE Plane from(Position origin) const {
    Plane part = *this;
    part.data += origin.row * row_bytes + origin.column * column_bytes;
    part.rows = rows - origin.row;
    if (packing == Packing::kAny) {
      part.rows = opaque(part.rows);
      part.columns = opaque(columns - origin.column);
    }
    return part;
  }

  // Whether runs of kWidth columns consist of aligned vectors, each wholly inside or outside.
  template <int kWidth>
  [[nodiscard]] GDN_DEVICE bool has_vectors() const {
    if (packing != Packing::kAny) return true;
    const int count = dtype == GDN_F32 ? vector_size<float>(kWidth) : vector_size<uint16_t>(kWidth);
    const int size = dtype == GDN_F32 ? 4 : 2;
    const uintptr_t starts = reinterpret_cast<uintptr_t>(data) | (rows > 1 ? row_bytes : 0);
    return kWidth == 1 || (column_bytes == size && (columns & (count - 1)) == 0 &&
                           (starts & (count * size - 1)) == 0);
  }
};

// For numbers below 2^20. It takes a few instructions, and a division twenty.
GDN_DEVICE int small_quotient(int number, int divisor) {
  return static_cast<int>((static_cast<float>(number) + 0.5F) *
                          rough_reciprocal(static_cast<float>(divisor)));
}

// `offset` and the strides count elements.
GDN_DEVICE Plane plane_of(const Tensor& tensor, int64_t offset, int rows, int columns,
                          int64_t row_stride, int64_t column_stride) {
  const int shift = tensor.dtype == GDN_F32 ? 2 : 1;
  return {tensor.data + (offset << shift), tensor.dtype, rows, columns, row_stride << shift,
          column_stride << shift};
}

// One head's channels in `count` tokens of a sequence, from `first`, counted through the batch.
GDN_DEVICE Plane token_plane(const Tensor& tensor, int64_t sequence, int64_t first, int count,
                             int head, int channels) {
  if (!tensor) return {};
  const int group = small_quotient(head, tensor.group_size);
  const int64_t offset =
      sequence * tensor.sequence_gap + first * tensor.row_stride +
      static_cast<uint32_t>(group) * tensor.group_stride +
      static_cast<uint32_t>(head - group * tensor.group_size) * tensor.head_stride;
  return plane_of(tensor, offset, count, channels, tensor.row_stride, tensor.channel_stride);
}

// One head of a slot: a state as K x V, or a history or weights as channels x taps.
GDN_DEVICE Plane slot_plane(const Tensor& tensor, int64_t slot, int head, int rows, int columns) {
  if (!tensor || slot < 0) return {};
  return plane_of(tensor,
                  slot * tensor.row_stride + static_cast<uint32_t>(head) * tensor.head_stride, rows,
                  columns, tensor.channel_stride, tensor.inner_stride);
}

// One number of a tensor that has neither tokens nor slots; 0 if it is absent.
GDN_DEVICE Fetched parameter(const Tensor& tensor, int head, int channel = 0) {
  return slot_plane(tensor, 0, head, channel + 1, 1).fetch(channel, 0);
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
