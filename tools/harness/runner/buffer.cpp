#include "harness/runner/buffer.hpp"

#include <algorithm>
#include <cstring>
#include <gdnkit/gdn.hpp>

namespace harness {
namespace {

// Calls visit(offset, bytes) for each contiguous run of the pieces, in row-major order.
template <class Visit>
void for_each_run(const std::vector<Layout>& pieces, const Visit& visit) {
  for (const Layout& layout : pieces) {
    if (element_count(layout.shape) == 0) continue;
    const size_t width = element_bytes(layout.dtype);
    const int64_t* shape = layout.shape.data();
    const int64_t* stride = layout.stride.data();
    int outer = static_cast<int>(layout.shape.size());
    int64_t run = 1;
    while (outer > 0 && (stride[outer - 1] == run || shape[outer - 1] == 1)) run *= shape[--outer];

    int64_t position[GDN_MAX_RANK] = {};
    int64_t offset = layout.offset;
    for (int axis = 0; axis >= 0;) {
      visit(offset * width, run * width);
      for (axis = outer - 1; axis >= 0; --axis) {
        offset += stride[axis];
        if (++position[axis] < shape[axis]) break;
        offset -= stride[axis] * shape[axis];
        position[axis] = 0;
      }
    }
  }
}

// A tensor that is the whole buffer, in order, is copied without a staging image.
bool fills(const std::vector<Layout>& pieces, size_t bytes) {
  size_t next = 0;
  for (const Layout& layout : pieces) {
    const size_t width = element_bytes(layout.dtype);
    if (layout.offset * width != next) return false;
    int64_t run = 1;
    for (size_t axis = layout.shape.size(); axis-- > 0; run *= layout.shape[axis]) {
      if (layout.shape[axis] > 1 && layout.stride[axis] != run) return false;
    }
    next += run * width;
  }
  return next == bytes;
}

}  // namespace

size_t Layout::bytes() const {
  if (element_count(shape) == 0) return 0;
  int64_t last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * stride[axis];
  return (last + 1) * element_bytes(dtype);
}

Layout Layout::row(int64_t index) const {
  Layout one = *this;
  one.shape[0] = 1;
  one.offset += index * stride[0];
  return one;
}

std::vector<Layout> Layout::rows(const Indices& indices) const {
  std::vector<Layout> pieces;
  pieces.reserve(indices.size());
  for (const int64_t index : indices) pieces.push_back(row(index));
  return pieces;
}

Layout Layout::part(int64_t first, const Shape& extents) const {
  Layout cut = *this;
  const int64_t step = stride.back();
  cut.offset += first * step;
  cut.shape.pop_back();
  cut.stride.pop_back();
  for (auto extent = extents.begin(); extent != extents.end(); ++extent) {
    cut.shape.push_back(*extent);
    cut.stride.push_back(step * element_count({extent + 1, extents.end()}));
  }
  return cut;
}

Buffer::Buffer(std::string name, Device& device, size_t bytes, Guard guard)
    : name_(std::move(name)),
      device_(&device),
      bytes_(bytes),
      memory_(device.allocate(bytes, guard)) {
  const std::vector<std::byte> poison(std::min<size_t>(bytes, 1 << 20), std::byte{0xff});
  for (size_t at = 0; at < bytes; at += poison.size()) {
    device.upload(data() + at, poison.data(), std::min(poison.size(), bytes - at));
  }
}

gdn_view Buffer::view(const Layout& layout) const {
  const size_t skipped = std::min<size_t>(bytes_, layout.offset * element_bytes(layout.dtype));
  gdn_view view{};
  view.data = data() + skipped;
  view.bytes = bytes_ - skipped;
  view.dtype = layout.dtype;
  view.rank = static_cast<std::int32_t>(layout.shape.size());
  std::copy(layout.shape.begin(), layout.shape.end(), view.shape);
  std::copy(layout.stride.begin(), layout.stride.end(), view.stride);
  return view;
}

std::vector<std::byte> Buffer::contents() const {
  std::vector<std::byte> image(bytes_);
  device_->download(image.data(), data(), bytes_);
  return image;
}

void Buffer::write(const std::vector<Layout>& pieces, const Tensor& values) {
  const auto scatter = [&](std::vector<std::byte>& image) {
    const std::byte* next = values.data();
    for_each_run(pieces, [&](size_t offset, size_t bytes) {
      std::memcpy(image.data() + offset, next, bytes);
      next += bytes;
    });
  };
  if (!checkpoint_.empty()) scatter(checkpoint_);
  if (fills(pieces, bytes_)) return device_->upload(data(), values.data(), bytes_);
  std::vector<std::byte> image = contents();
  scatter(image);
  device_->upload(data(), image.data(), bytes_);
}

void Buffer::read(const std::vector<Layout>& pieces, Tensor& values) const {
  if (fills(pieces, bytes_)) return device_->download(values.data(), data(), bytes_);
  const std::vector<std::byte> image = contents();
  std::byte* next = values.data();
  for_each_run(pieces, [&](size_t offset, size_t bytes) {
    std::memcpy(next, image.data() + offset, bytes);
    next += bytes;
  });
}

void Buffer::checkpoint() { checkpoint_ = contents(); }

void Buffer::check(const std::vector<Layout>& written) const {
  if (checkpoint_.empty()) return;
  std::vector<std::byte> image = contents();
  for_each_run(written, [&](size_t offset, size_t bytes) {
    std::memcpy(image.data() + offset, checkpoint_.data() + offset, bytes);
  });
  if (std::memcmp(image.data(), checkpoint_.data(), bytes_) == 0) return;
  const auto changed = std::mismatch(image.begin(), image.end(), checkpoint_.begin()).first;
  throw gdnkit::Error(GDN_DEVICE_ERROR, "stray write to byte " +
                                            std::to_string(changed - image.begin()) + " of the " +
                                            std::to_string(bytes_) + " that hold " + name_);
}

}  // namespace harness
