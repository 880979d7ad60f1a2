// A tensor as the decode's kernels take it. They use a dozen tensors for one number each, so the
// host does what it can of the addressing, and offsets within a row have 32 bits.
#pragma once

#include <utility>

#include "core/problem.hpp"
#include "gpu/heads.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class View {
 public:
  // No sequence has more than one token, so along a batch axis the token's number is the
  // sequence's.
  explicit View(const Tensor& tensor)
      : data_(tensor.data),
        row_bytes_((tensor.row_stride + tensor.sequence_gap) * element_bytes(tensor.dtype)),
        head_bytes_(in_bytes(tensor, tensor.head_stride)),
        channel_bytes_(in_bytes(tensor, tensor.channel_stride)),
        tap_bytes_(in_bytes(tensor, tensor.inner_stride)),
        group_jump_(in_bytes(tensor, tensor.group_stride) - tensor.group_size * head_bytes_),
        per_group_(pieces(1 << kShift, tensor.group_size)),
        dtype_(tensor.dtype) {}

  // A tensor of key heads, in which each value head finds the one that it reads.
  static View by_value_head(Tensor tensor, const Options& options) {
    const bool tiled = options.head_map == GDN_HEAD_MAP_TILED;
    tensor.group_size = tiled ? options.key_heads : options.group_size();
    tensor.group_stride = tiled ? 0 : std::exchange(tensor.head_stride, 0);
    return View(tensor);
  }

  static bool can_hold(const Tensor& tensor, const Options& options) {
    const double heads = options.value_heads * (static_cast<double>(tensor.head_stride) +
                                                static_cast<double>(tensor.group_stride));
    const double within = kFixedDim * static_cast<double>(tensor.channel_stride) +
                          double{GDN_MAX_CONV_WIDTH} * static_cast<double>(tensor.inner_stride);
    return (heads + within) * sizeof(float) < UINT32_MAX;
  }

  GDN_DEVICE explicit operator bool() const { return data_ != nullptr; }

  // One number, or its taps. `row` is a token or a slot, and gives no data if it is negative.
  [[nodiscard]] GDN_DEVICE Strand at(int64_t row, uint32_t head, uint32_t channel) const {
    const uint32_t offset =
        head * head_bytes_ + (head * per_group_ >> kShift) * group_jump_ + channel * channel_bytes_;
    return {data_ != nullptr && row >= 0 ? data_ + row * row_bytes_ + offset : nullptr, tap_bytes_,
            dtype_};
  }

 private:
  static constexpr int kShift = 20;  // divides exactly, by up to 2^10 and of less
  static_assert(GDN_MAX_HEADS <= 1 << kShift / 2);

  static uint32_t in_bytes(const Tensor& tensor, int64_t stride) {
    return static_cast<uint32_t>(stride) * static_cast<uint32_t>(element_bytes(tensor.dtype));
  }

  std::byte* data_;
  int64_t row_bytes_;
  uint32_t head_bytes_, channel_bytes_, tap_bytes_, group_jump_, per_group_;
  gdn_dtype dtype_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
