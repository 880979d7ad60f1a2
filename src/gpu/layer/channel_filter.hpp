// The convolution with a thread for each channel. It suits a few tokens, whose windows lie mostly
// in the history, where a channel's taps are usually neighbours.
#pragma once

#include "gpu/layer/window.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kTapGroup = 4;

// Four taps of one channel, oldest first, of which the newest looks `back` tokens back. Those
// before the filter's first tap are left out. The constructor only fetches.
class TapGroup {
 public:
  TapGroup() = default;

  GDN_DEVICE TapGroup(const Strand& weights, const Window& window, const Lineage& lineage,
                      int64_t position, int back)
      : missing_(back + kTapGroup - window.width) {
    position = lineage.ancestor(position, back);
    GDN_UNROLL
    for (int i = kTapGroup - 1; i >= 0; --i) {
      weights_[i] = weights.fetch(i - missing_, i >= missing_);
      inputs_[i] = window.fetch(position, i >= missing_);
      position = lineage.ancestor(position, 1);
    }
  }

  // On to a child of the token.
  GDN_DEVICE void slide(Fetched newest) {
    GDN_UNROLL
    for (int i = 0; i + 1 < kTapGroup; ++i) inputs_[i] = inputs_[i + 1];
    inputs_[kTapGroup - 1] = newest;
  }

  [[nodiscard]] GDN_DEVICE float newest() const { return inputs_[kTapGroup - 1].value(); }

  [[nodiscard]] GDN_DEVICE float added_to(float sum) const {
    GDN_UNROLL
    for (int i = 0; i < kTapGroup; ++i) {
      sum = choose(i < missing_, sum, fma(weights_[i].value(), inputs_[i].value(), sum));
    }
    return sum;
  }

 private:
  int missing_ = 0;
  Array<Fetched, kTapGroup> weights_ = {}, inputs_ = {};
};

}  // namespace gdn::gpu::GDN_PLATFORM
