// Moves rows between the caller's tensors and fp32 buffers. A buffer's row is padded with zeros to
// whole vectors.
#pragma once

#include "cpu/simd/vectors/vector.hpp"

namespace gdn::cpu::GDN_ISA {

struct Row {
  std::byte* data;
  gdn_dtype dtype;
  int64_t stride;
  int count;

  // The row `elements` further on.
  [[nodiscard]] GDN_INLINE Row shifted(int64_t elements) const {
    return {data + elements * element_bytes(dtype), dtype, stride, count};
  }

  // Whether vector loops can work on the caller's memory itself.
  [[nodiscard]] bool is_direct() const {
    return dtype == GDN_F32 && stride == 1 && count % kLanes == 0;
  }
};

GDN_INLINE Row channels_of(const Tensor& tensor, std::byte* head, int first, int count) {
  return Row{head, tensor.dtype, tensor.channel_stride, count}.shifted(first *
                                                                       tensor.channel_stride);
}

inline Row dense_row(float* data, int count) {
  return {reinterpret_cast<std::byte*>(data), GDN_F32, 1, count};
}

template <gdn_dtype Type>
struct Format {
  using Packed = std::conditional_t<Type == GDN_F32, Vec, Halves>;
  using Element = std::conditional_t<Type == GDN_F32, float, uint16_t>;

  GDN_INLINE static Vec read(const Element* from) {
    Packed packed;
    std::memcpy(&packed, from, sizeof packed);
    if constexpr (Type == GDN_F32) return packed;
    if constexpr (Type == GDN_BF16) return from_bf16(packed);
    if constexpr (Type == GDN_F16) return from_f16(packed);
  }

  GDN_INLINE static void write(Element* to, Vec x) {
    Packed packed;
    if constexpr (Type == GDN_F32) packed = x;
    if constexpr (Type == GDN_BF16) packed = to_bf16(x);
    if constexpr (Type == GDN_F16) packed = to_f16(x);
    std::memcpy(to, &packed, sizeof packed);
  }
};

template <class Body>
GDN_INLINE void with_format(gdn_dtype dtype, const Body& body) {
  if (dtype == GDN_F32) return body(Format<GDN_F32>());
  if (dtype == GDN_BF16) return body(Format<GDN_BF16>());
  body(Format<GDN_F16>());
}

// PyTorch and ggml keep a convolution's taps next to each other, so its rows are interleaved:
// element i of row r is number i Rows + r. Rows vectors of one form make Rows vectors of the other.
template <int Rows, int Out, int In, bool Interleave>
struct Regroup {
  static constexpr int lane(int i) {
    const int number = Out * kLanes + i;
    const int source = Interleave ? number % Rows * kLanes + number / Rows : i * Rows + Out;
    if (source / kLanes == In) return kLanes + source % kLanes;
    return In == 1 && source < kLanes ? source : i;  // from the first vector, or settled already
  }
};

template <int Rows, bool Interleave, int Out = 0, int In = 1>
GDN_INLINE void regroup(const Vec (&in)[Rows], Vec (&out)[Rows]) {
  out[Out] = shuffle<Regroup<Rows, Out, In, Interleave>>(In == 1 ? in[0] : out[Out], in[In]);
  if constexpr (In + 1 < Rows) {
    regroup<Rows, Interleave, Out, In + 1>(in, out);
  } else if constexpr (Out + 1 < Rows) {
    regroup<Rows, Interleave, Out + 1>(in, out);
  }
}

// Calls body(Block<Rows>, i) for each whole vector of interleaved rows, and returns how many
// elements of a row that covered: none, unless it is a convolution of width 4 or its history.
template <class Body>
GDN_INLINE int for_each_interleaved(const Row& row, int rows, int64_t step, const Body& body) {
  if (step != 1 || row.stride != rows || (rows != 3 && rows != 4)) return 0;
  const int whole = row.count / kLanes * kLanes;
  for (int i = 0; i < whole; i += kLanes) rows == 3 ? body(Block<3>(), i) : body(Block<4>(), i);
  return whole;
}

// Loads `rows` rows that lie `step` elements apart into buffers `pitch` floats apart.
[[gnu::noinline]] inline void load_rows(const Row& row, int rows, int64_t step, float* to,
                                        int64_t pitch) {
  with_format(row.dtype, [&]<class F>(F /*format*/) GDN_INLINE_LAMBDA {
    const auto* data = reinterpret_cast<const typename F::Element*>(row.data);
    int done =
        for_each_interleaved(row, rows, step, [&]<int Rows>(Block<Rows>, int i) GDN_INLINE_LAMBDA {
          Vec interleaved[Rows];
          Vec apart[Rows];
          GDN_UNROLL
          for (int r = 0; r < Rows; ++r) interleaved[r] = F::read(data + i * Rows + r * kLanes);
          regroup<Rows, false>(interleaved, apart);
          GDN_UNROLL
          for (int r = 0; r < Rows; ++r) store(to + r * pitch + i, apart[r]);
        });
    if (row.stride == 1) {
      done = row.count / kLanes * kLanes;
      for (int r = 0; r < rows; ++r) {
        for (int i = 0; i < done; i += kLanes)
          store(to + r * pitch + i, F::read(data + r * step + i));
      }
    }
    for (int r = 0; done < row.count && r < rows; ++r) {
      for (int i = done; i < row.count; i += kLanes) {
        typename F::Element gathered[kLanes] = {};
        const int lanes = std::min(kLanes, row.count - i);
        for (int lane = 0; lane < lanes; ++lane)
          gathered[lane] = data[r * step + (i + lane) * row.stride];
        store(to + r * pitch + i, F::read(gathered));
      }
    }
  });
}

[[gnu::noinline]] inline void store_rows(const Row& row, int rows, int64_t step, const float* from,
                                         int64_t pitch) {
  with_format(row.dtype, [&]<class F>(F /*format*/) GDN_INLINE_LAMBDA {
    auto* data = reinterpret_cast<typename F::Element*>(row.data);
    int done =
        for_each_interleaved(row, rows, step, [&]<int Rows>(Block<Rows>, int i) GDN_INLINE_LAMBDA {
          Vec apart[Rows];
          Vec interleaved[Rows];
          GDN_UNROLL
          for (int r = 0; r < Rows; ++r) apart[r] = load(from + r * pitch + i);
          regroup<Rows, true>(apart, interleaved);
          GDN_UNROLL
          for (int r = 0; r < Rows; ++r) F::write(data + i * Rows + r * kLanes, interleaved[r]);
        });
    if (row.stride == 1) {
      done = row.count / kLanes * kLanes;
      for (int r = 0; r < rows; ++r) {
        for (int i = 0; i < done; i += kLanes)
          F::write(data + r * step + i, load(from + r * pitch + i));
      }
    }
    for (int r = 0; done < row.count && r < rows; ++r) {
      for (int i = done; i < row.count; i += kLanes) {
        typename F::Element scattered[kLanes];
        F::write(scattered, load(from + r * pitch + i));
        const int lanes = std::min(kLanes, row.count - i);
        for (int lane = 0; lane < lanes; ++lane)
          data[r * step + (i + lane) * row.stride] = scattered[lane];
      }
    }
  });
}

GDN_INLINE float load_number(const std::byte* from, gdn_dtype dtype) {
  if (dtype == GDN_F32) return *reinterpret_cast<const float*>(from);
  const Halves half = {*reinterpret_cast<const uint16_t*>(from)};
  return (dtype == GDN_BF16 ? from_bf16(half) : from_f16(half))[0];
}

GDN_INLINE void load_row(const Row& row, float* to) {
  // A decode's gate is a row of one, and all else waits for it.
  if (row.count == 1) return store(to, Vec{load_number(row.data, row.dtype)});
  load_rows(row, 1, 0, to, 0);
}

inline void store_row(const Row& row, const float* from) { store_rows(row, 1, 0, from, 0); }

// The row in fp32: where it lies if that will do, else in `buffer`.
GDN_INLINE const float* read_row(const Row& row, float* buffer) {
  if (row.is_direct()) return reinterpret_cast<const float*>(row.data);
  load_row(row, buffer);
  return buffer;
}

inline void fill_row(float* row, int count, float value) {
  for (int i = 0; i < count; i += kLanes) store(row + i, splat(value));
}

inline void copy_row(float* to, const float* from, int count) {
  for (int i = 0; i < count; i += kLanes) store(to + i, load(from + i));
}

inline void multiply_rows(float* to, const float* a, const float* b, int count) {
  for (int i = 0; i < count; i += kLanes) store(to + i, load(a + i) * load(b + i));
}

inline void scale_row(float* to, const float* from, float factor, int count) {
  for (int i = 0; i < count; i += kLanes) store(to + i, load(from + i) * factor);
}

inline float dot(const float* a, const float* b, int count) {
  Vec products{};
  for (int i = 0; i < count; i += kLanes) products = fma(load(a + i), load(b + i), products);
  return sum(products);
}

inline float sum_of_squares(const float* row, int count) { return dot(row, row, count); }

}  // namespace gdn::cpu::GDN_ISA
