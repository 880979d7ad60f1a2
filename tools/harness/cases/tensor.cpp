#include "harness/cases/tensor.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace harness {
namespace {

using std::uint16_t;
using std::uint32_t;

// x / 2^shift, to nearest even.
uint32_t shift_rounding(uint32_t x, int shift) {
  return (x + (1U << (shift - 1)) - 1 + ((x >> shift) & 1)) >> shift;
}

uint32_t narrow_magnitude_to_f16(uint32_t bits) {
  const int exponent = static_cast<int>(bits >> 23) - 127;
  if (exponent > 15) return 0x7c00;
  if (exponent >= -14) return shift_rounding(bits - ((127U - 15U) << 23), 13);
  if (exponent < -25) return 0;
  return shift_rounding((bits & 0x7fffff) | 0x800000, -1 - exponent);
}

template <class T>
T load(const std::byte* data, int64_t element) {
  T value;
  std::memcpy(&value, data + element * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* data, int64_t element, T value) {
  std::memcpy(data + element * sizeof(T), &value, sizeof(T));
}

void require(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

}  // namespace

size_t element_bytes(gdn_dtype dtype) {
  if (dtype == GDN_I64) return 8;
  return dtype == GDN_F32 || dtype == GDN_I32 ? 4 : 2;
}

bool is_index(gdn_dtype dtype) { return dtype == GDN_I32 || dtype == GDN_I64; }

const char* dtype_name(gdn_dtype dtype) {
  static const char* const kNames[] = {"f32", "bf16", "f16", "i32", "i64"};
  return kNames[dtype];
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(extent);
  }
  return text + "]";
}

int64_t element_count(const Shape& shape) {
  if (std::count(shape.begin(), shape.end(), 0) != 0) return 0;
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count)) return INT64_MAX;
  }
  return count;
}

Indices iota(int64_t first, int64_t count) {
  Indices values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

uint16_t narrow(float value, gdn_dtype dtype) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  if (std::isnan(value)) return sign | (dtype == GDN_BF16 ? 0x7fc0 : 0x7e00);
  if (dtype == GDN_BF16) return shift_rounding(bits, 16);
  return sign | narrow_magnitude_to_f16(bits & 0x7fffffff);
}

float widen(uint16_t bits, gdn_dtype dtype) {
  if (dtype == GDN_BF16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const uint32_t exponent = (bits >> 10) & 0x1f;
  const uint32_t fraction = bits & 0x3ff;
  const uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + 127 - 15;
  const float magnitude = exponent == 0
                              ? static_cast<float>(fraction) * 0x1p-24F
                              : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

Tensor::Tensor(gdn_dtype dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      data_(element_count(shape_) * element_bytes(dtype)) {}

Tensor Tensor::of(Shape shape, const std::vector<float>& values) {
  Tensor tensor(GDN_F32, std::move(shape));
  require(tensor.size() == std::ssize(values), "the values do not fill the shape");
  std::copy_n(reinterpret_cast<const std::byte*>(values.data()), tensor.bytes(), tensor.data());
  return tensor;
}

Tensor Tensor::filled(Shape shape, float value) {
  const std::vector<float> values(element_count(shape), value);
  return of(std::move(shape), values);
}

Tensor Tensor::of_indices(const Indices& values, gdn_dtype dtype) {
  Tensor tensor(dtype, {std::ssize(values)});
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set_index(i, values[i]);
  return tensor;
}

int64_t Tensor::size() const { return static_cast<int64_t>(bytes() / element_bytes(dtype_)); }

int64_t Tensor::row_size() const { return element_count({shape_.begin() + 1, shape_.end()}); }

float Tensor::at(int64_t element) const {
  if (dtype_ == GDN_F32) return load<float>(data(), element);
  if (is_index(dtype_)) return static_cast<float>(index(element));
  return widen(load<uint16_t>(data(), element), dtype_);
}

int64_t Tensor::index(int64_t element) const {
  require(is_index(dtype_), "not a tensor of indices");
  return dtype_ == GDN_I64 ? load<int64_t>(data(), element) : load<std::int32_t>(data(), element);
}

void Tensor::set(int64_t element, float value) {
  if (dtype_ == GDN_F32) return store(data(), element, value);
  require(!is_index(dtype_), "not a tensor of numbers");
  store(data(), element, narrow(value, dtype_));
}

void Tensor::set_index(int64_t element, int64_t value) {
  if (dtype_ == GDN_I64) return store(data(), element, value);
  require(dtype_ == GDN_I32, "not a tensor of indices");
  store(data(), element, static_cast<std::int32_t>(value));
}

std::vector<float> Tensor::floats() const {
  std::vector<float> values(size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(i);
  return values;
}

Indices Tensor::indices() const {
  Indices values(size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = index(i);
  return values;
}

Tensor Tensor::as(gdn_dtype dtype) const {
  if (dtype == dtype_) return *this;
  if (is_index(dtype)) return of_indices(indices(), dtype).reshaped(shape_);
  Tensor converted(dtype, shape_);
  for (int64_t i = 0, count = size(); i < count; ++i) converted.set(i, at(i));
  return converted;
}

void Tensor::reshape(Shape shape) {
  require(element_count(shape) == size(), "the new shape has another number of elements");
  shape_ = std::move(shape);
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor copy = *this;
  copy.reshape(std::move(shape));
  return copy;
}

Tensor Tensor::transposed() const {
  const int64_t height = shape_.at(rank() - 2);
  const int64_t width = shape_.back();
  const size_t step = element_bytes(dtype_);
  Tensor swapped = *this;
  std::swap(swapped.shape_[rank() - 2], swapped.shape_.back());
  for (int64_t i = 0, count = size(); i < count; ++i) {
    const int64_t within = i % (height * width);
    const int64_t to = i - within + within % width * height + within / width;
    std::memcpy(swapped.data() + to * step, data() + i * step, step);
  }
  return swapped;
}

Tensor Tensor::rows(const Indices& which) const {
  Shape shape = shape_;
  shape.at(0) = std::ssize(which);
  Tensor picked(dtype_, shape);
  const size_t row_bytes = row_size() * element_bytes(dtype_);
  std::byte* to = picked.data();
  for (const int64_t row : which) {
    require(row >= 0 && row < shape_[0], "no such row");
    to = std::copy_n(data() + row * row_bytes, row_bytes, to);
  }
  return picked;
}

Tensor Tensor::rows(int64_t first, int64_t count) const { return rows(iota(first, count)); }

void Tensor::append(const Tensor& more) {
  if (shape_.empty()) {
    *this = more;
    return;
  }
  require(more.dtype_ == dtype_ && more.row_size() == row_size(), "the rows differ");
  shape_[0] += more.shape_[0];
  data_.insert(data_.end(), more.data_.begin(), more.data_.end());
}

}  // namespace harness
