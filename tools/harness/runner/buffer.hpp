// Strided tensors inside a block of a device's memory.
#pragma once

#include "harness/runner/device.hpp"

namespace harness {

// Where a tensor's elements lie in a buffer. Strides and the offset count elements.
struct Layout {
  gdn_dtype dtype = GDN_F32;
  Shape shape, stride;
  int64_t offset = 0;

  [[nodiscard]] size_t bytes() const;  // from the buffer's start to just after the last element
  [[nodiscard]] Layout row(int64_t index) const;
  [[nodiscard]] std::vector<Layout> rows(const Indices& indices) const;
  // Part of the last axis, from `first` on, cut into axes of the given extents.
  [[nodiscard]] Layout part(int64_t first, const Shape& extents) const;
};

// It starts as 0xff bytes, which are NaN in every type.
class Buffer {
 public:
  Buffer(std::string name, Device& device, size_t bytes, Guard guard);

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] gdn_view view(const Layout& layout) const;

  // A tensor's elements, in row-major order, are those of the pieces one after another.
  void write(const std::vector<Layout>& pieces, const Tensor& values);
  void read(const std::vector<Layout>& pieces, Tensor& values) const;

  // check() throws if a byte outside `written` has changed since checkpoint(), if there was one.
  void checkpoint();
  void check(const std::vector<Layout>& written) const;

 private:
  [[nodiscard]] std::vector<std::byte> contents() const;

  std::string name_;
  Device* device_;
  size_t bytes_;
  Memory memory_;
  std::vector<std::byte> checkpoint_;
};

}  // namespace harness
