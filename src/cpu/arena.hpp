#pragma once

#include "core/tensor.hpp"

namespace gdn::cpu {

// Hands out a share's working memory in whole cache lines. Without a base it only counts.
class Arena {
 public:
  explicit Arena(std::byte* base) : base_(base) {}

  // Null if there is nothing to hold.
  template <class T>
  T* take(size_t count = 1) {
    const size_t offset = bytes_;
    bytes_ += round_up<size_t>(count * sizeof(T), 64);
    return base_ != nullptr && count > 0 ? reinterpret_cast<T*>(base_ + offset) : nullptr;
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  std::byte* base_;
  size_t bytes_ = 0;
};

}  // namespace gdn::cpu
