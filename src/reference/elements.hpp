// Elements of any type as doubles. The kernels' own conversions are tested against these.
#pragma once

#include "core/tensor.hpp"

namespace gdn::reference {

// The channels of one head in one row of a tensor.
class Head {
 public:
  Head(const Tensor& tensor, int64_t row, int head, int64_t sequence = 0)
      : tensor_(tensor), first_(tensor.at(row, head, sequence)) {}

  [[nodiscard]] double get(int channel = 0, int inner = 0) const {
    const std::byte* element = at(channel, inner);
    if (tensor_.dtype == GDN_F32) return *reinterpret_cast<const float*>(element);
    return widen(*reinterpret_cast<const uint16_t*>(element), tensor_.dtype);
  }

  void set(int channel, int inner, double value) const {
    std::byte* element = at(channel, inner);
    if (tensor_.dtype == GDN_F32) {
      *reinterpret_cast<float*>(element) = static_cast<float>(value);
    } else {
      *reinterpret_cast<uint16_t*>(element) = narrow(static_cast<float>(value), tensor_.dtype);
    }
  }

  void set_channels(const double* values, int count) const {
    for (int channel = 0; channel < count; ++channel) set(channel, 0, values[channel]);
  }

 private:
  static double widen(uint16_t bits, gdn_dtype dtype);
  static uint16_t narrow(float value, gdn_dtype dtype);

  [[nodiscard]] std::byte* at(int channel, int inner) const {
    const int64_t offset = channel * tensor_.channel_stride + inner * tensor_.inner_stride;
    return first_ + offset * element_bytes(tensor_.dtype);
  }

  const Tensor& tensor_;
  std::byte* first_;
};

}  // namespace gdn::reference
