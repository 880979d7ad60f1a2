// A checked view, reduced to the four axes that every tensor of a call maps onto.
#pragma once

#include <gdnkit/gdn.h>

#include <cstddef>
#include <cstdint>

#include "core/portability.hpp"

namespace gdn {

using std::int16_t;
using std::int32_t;
using std::int64_t;
using std::size_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

GDN_HOST_DEVICE constexpr int64_t element_bytes(gdn_dtype dtype) {
  if (dtype == GDN_I64) return 8;
  return dtype == GDN_BF16 || dtype == GDN_F16 ? 2 : 4;
}

template <class Int>
GDN_HOST_DEVICE constexpr Int round_up(Int value, Int multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

enum class Storage : uint8_t { kPlain, kFloat32, kInt16 };

// What compact.hpp has to know of a buffer of states, besides the size of a head.
struct CompactFormat {
  Storage storage = Storage::kPlain;
  uint8_t deferred = 0;
  bool per_channel_gate = false;
};

//                 row     head   channel       inner
//   q k v g z o   token   head   channel
//   states        slot    head   key channel   value channel    (in either layout)
//   compact       slot    head                                  (in 32-bit words)
//   histories     slot    head   channel       tap
//   weights               head   channel       tap
//   indices       entry
//
// Strides count elements. An axis that the view lacks has stride 0, so it broadcasts.
struct Tensor {
  std::byte* data = nullptr;  // null when the tensor is absent or has no elements
  gdn_dtype dtype = GDN_F32;
  int32_t group_size = GDN_MAX_HEADS;  // heads that lie head_stride apart
  int64_t rows = 0;
  int64_t row_stride = 0;
  int64_t sequence_gap = 0;  // what a batch axis adds per sequence, on top of its rows' strides
  int64_t group_stride = 0;
  int64_t head_stride = 0;
  int64_t channel_stride = 0;
  int64_t inner_stride = 0;
  CompactFormat compact = {};

  GDN_HOST_DEVICE explicit operator bool() const { return data != nullptr; }

  [[nodiscard]] GDN_HOST_DEVICE bool is_compact() const {
    return compact.storage != Storage::kPlain;
  }

  // Whether the two are one buffer. A checked call has no other way for them to share an address.
  [[nodiscard]] GDN_HOST_DEVICE bool is(const Tensor& other) const {
    return data != nullptr && data == other.data;
  }

  // The first element of a head. Tokens are counted through the whole batch.
  [[nodiscard, gnu::always_inline]] GDN_HOST_DEVICE std::byte* at(int64_t row, int head,
                                                                  int64_t sequence = 0) const {
    const int group = head < group_size ? 0 : head / group_size;
    const int64_t offset = sequence * sequence_gap + row * row_stride + group * group_stride +
                           (head - group * group_size) * head_stride;
    return data + offset * element_bytes(dtype);
  }

  [[nodiscard]] GDN_HOST_DEVICE int64_t index(int64_t row, int64_t sequence = 0) const {
    const int64_t offset = sequence * sequence_gap + row * row_stride;
    return dtype == GDN_I64 ? reinterpret_cast<const int64_t*>(as_global(data))[offset]
                            : reinterpret_cast<const int32_t*>(as_global(data))[offset];
  }
};

}  // namespace gdn
