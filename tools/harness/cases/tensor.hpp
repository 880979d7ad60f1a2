// A dense tensor that owns its host memory. It shares no conversion code with the library.
#pragma once

#include <gdnkit/gdn.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace harness {

using std::int64_t;
using std::size_t;
using std::uint64_t;

using Shape = std::vector<int64_t>;
using Indices = std::vector<int64_t>;

size_t element_bytes(gdn_dtype dtype);
bool is_index(gdn_dtype dtype);
const char* dtype_name(gdn_dtype dtype);    // "f32", "bf16", "f16", "i32" or "i64"
std::string to_string(const Shape& shape);  // "[2, 3]"
int64_t element_count(const Shape& shape);  // INT64_MAX if it overflows

// Between fp32 and the bits of bf16 or f16. Narrowing rounds to nearest even.
std::uint16_t narrow(float value, gdn_dtype dtype);
float widen(std::uint16_t bits, gdn_dtype dtype);

class Tensor {
 public:
  Tensor() = default;
  Tensor(gdn_dtype dtype, Shape shape);  // zeros
  static Tensor of(Shape shape, const std::vector<float>& values);
  static Tensor filled(Shape shape, float value);
  static Tensor of_indices(const Indices& values, gdn_dtype dtype = GDN_I32);

  [[nodiscard]] gdn_dtype dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape_.size()); }
  [[nodiscard]] int64_t size() const;      // elements
  [[nodiscard]] int64_t row_size() const;  // elements per step along the first axis
  [[nodiscard]] size_t bytes() const { return data_.size(); }
  [[nodiscard]] const std::byte* data() const { return data_.data(); }
  [[nodiscard]] std::byte* data() { return data_.data(); }

  // Elements are counted in row-major order.
  [[nodiscard]] float at(int64_t element) const;
  [[nodiscard]] int64_t index(int64_t element) const;
  void set(int64_t element, float value);
  void set_index(int64_t element, int64_t value);
  [[nodiscard]] std::vector<float> floats() const;
  [[nodiscard]] Indices indices() const;

  [[nodiscard]] Tensor as(gdn_dtype dtype) const;
  [[nodiscard]] Tensor reshaped(Shape shape) const;
  [[nodiscard]] Tensor transposed() const;  // the last two axes swapped
  [[nodiscard]] Tensor rows(const Indices& which) const;
  [[nodiscard]] Tensor rows(int64_t first, int64_t count) const;
  void reshape(Shape shape);
  void append(const Tensor& more);  // along the first axis; a default tensor becomes `more`

  bool operator==(const Tensor&) const = default;  // bit for bit

 private:
  gdn_dtype dtype_ = GDN_F32;
  Shape shape_;
  std::vector<std::byte> data_;
};

using Tensors = std::map<std::string, Tensor>;

Indices iota(int64_t first, int64_t count);

}  // namespace harness
