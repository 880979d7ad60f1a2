// ggml's tensors without its headers, which the preload library has to do without.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

struct ggml_tensor;
struct ggml_backend_buffer;

namespace gdn::ggml {

constexpr int kRank = 4;

// GGUF files fix these numbers.
constexpr int32_t kF32 = 0, kF16 = 1, kI32 = 26, kBF16 = 30;

// Where the fields of struct ggml_tensor lie, in bytes.
struct Layout {
  size_t type = 0, ne = 0, nb = 0, sources = 0, source_count = 0, data = 0;
  // The rest is for rewriting graphs. The name follows all the others.
  size_t buffer = 0, op = 0, parameters = 0, flags = 0, view_source = 0, view_offset = 0, name = 0;

  bool operator==(const Layout&) const = default;
};

// The adapter takes it from ggml.h, and the preload library learns it from the loaded ggml.
const Layout& tensor_layout();

// A pointer to a ggml_tensor, or null.
class Tensor {
 public:
  Tensor(ggml_tensor* tensor = nullptr) : tensor_(tensor) {}

  [[nodiscard]] ggml_tensor* get() const { return tensor_; }
  explicit operator bool() const { return tensor_ != nullptr; }
  bool operator==(const Tensor&) const = default;

  [[nodiscard]] int32_t type() const { return *at<int32_t>(&Layout::type); }
  [[nodiscard]] std::span<int64_t> ne() const { return {at<int64_t>(&Layout::ne), kRank}; }
  [[nodiscard]] std::span<size_t> nb() const { return {at<size_t>(&Layout::nb), kRank}; }
  [[nodiscard]] int64_t elements() const { return ne()[0] * ne()[1] * ne()[2] * ne()[3]; }
  [[nodiscard]] void*& data() const { return *at<void*>(&Layout::data); }
  [[nodiscard]] std::span<ggml_tensor*> sources() const {
    return {at<ggml_tensor*>(&Layout::sources), tensor_layout().source_count};
  }
  [[nodiscard]] Tensor source(int index) const { return sources()[index]; }

  [[nodiscard]] ggml_backend_buffer*& buffer() const {
    return *at<ggml_backend_buffer*>(&Layout::buffer);
  }
  [[nodiscard]] int32_t& op() const { return *at<int32_t>(&Layout::op); }
  [[nodiscard]] std::byte* parameters() const { return at<std::byte>(&Layout::parameters); }
  [[nodiscard]] int32_t& flags() const { return *at<int32_t>(&Layout::flags); }
  // The owner of the memory, for a view and for the result of an op that works in place.
  [[nodiscard]] ggml_tensor*& view_source() const {
    return *at<ggml_tensor*>(&Layout::view_source);
  }
  [[nodiscard]] size_t& view_offset() const { return *at<size_t>(&Layout::view_offset); }
  // Every field before the name.
  [[nodiscard]] std::span<std::byte> fields() const {
    return {reinterpret_cast<std::byte*>(tensor_), tensor_layout().name};
  }

 private:
  template <class Field>
  [[nodiscard]] Field* at(size_t Layout::*offset) const {
    return reinterpret_cast<Field*>(reinterpret_cast<std::byte*>(tensor_) +
                                    tensor_layout().*offset);
  }

  ggml_tensor* tensor_;
};

}  // namespace gdn::ggml
