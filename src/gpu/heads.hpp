// A kernel is compiled twice: for any heads, and for those that the models have, with their size
// and the packing of their tensors as constants. The arithmetic is the same, and so are the bits.
#pragma once

#include "core/options.hpp"
#include "gpu/memory.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// A kernel's kDim is one of these.
constexpr int kAnyDim = 0;
constexpr int kFixedDim = 128;

struct Heads {
  int key_dim, value_dim;
  bool fixed;

  template <int kDim>
  GDN_HOST_DEVICE static Heads of(const Options& options) {
    if (kDim != kAnyDim) return {kDim, kDim, true};
    return {options.key_dim, options.value_dim, false};
  }

  [[nodiscard]] GDN_HOST_DEVICE int dim(Qkv qkv) const {
    return choose(qkv == kValue, value_dim, key_dim);
  }

  // One head of `count` tokens, from a tensor that has passed `has_packed_rows`.
  [[nodiscard]] GDN_DEVICE Plane rows(const Tensor& tensor, Qkv qkv, int64_t sequence,
                                      int64_t first, int count, int head) const {
    return packed(token_plane(tensor, sequence, first, count, head, dim(qkv)), qkv);
  }

  // One of the journal's.
  [[nodiscard]] GDN_DEVICE Plane row(float* data, Qkv qkv) const {
    return packed(dense_plane(data, 1, dim(qkv)), qkv);
  }

  [[nodiscard]] GDN_DEVICE Plane packed(const Plane& plane, Qkv qkv) const {
    return plane.packed(fixed ? Packing::kRows : Packing::kAny, dim(qkv));
  }
};

// As Options::key_head_of, without its two divisions.
GDN_DEVICE int key_head_of(const Options& options, int value_head) {
  if (options.head_map == GDN_HEAD_MAP_GROUPED)
    return small_quotient(value_head, small_quotient(options.value_heads, options.key_heads));
  return value_head - small_quotient(value_head, options.key_heads) * options.key_heads;
}

// Of the value heads that read a key head, the first one records it in the journal.
GDN_DEVICE bool leads_group(const Options& options, int value_head) {
  if (options.head_map == GDN_HEAD_MAP_TILED) return value_head < options.key_heads;
  return key_head_of(options, value_head) * options.value_heads == value_head * options.key_heads;
}

// One head of q, k or v. Blocks number them through all three.
struct QkvHead {
  Qkv qkv;
  int head;

  GDN_HOST_DEVICE static int count(const Options& options) {
    return 2 * options.key_heads + options.value_heads;
  }

  GDN_DEVICE static QkvHead at(const Options& options, int index) {
    const int qkv = index < options.key_heads       ? kQuery
                    : index < 2 * options.key_heads ? kKey
                                                    : kValue;
    return {static_cast<Qkv>(qkv), index - qkv * options.key_heads};
  }
};

// What the host checks before it takes a kernel for fixed heads. An absent tensor passes.

inline bool has_fixed_heads(const Options& options) {
  return options.key_dim == kFixedDim && options.value_dim == kFixedDim;
}

inline bool has_aligned_heads(const Tensor& tensor) {
  const int64_t strides =
      tensor.row_stride | tensor.sequence_gap | tensor.group_stride | tensor.head_stride;
  return (reinterpret_cast<uintptr_t>(tensor.data) | (strides & 15) * element_bytes(tensor.dtype)) %
             16 ==
         0;
}

inline bool has_packed_rows(const Tensor& tensor) {
  return !tensor || (has_aligned_heads(tensor) && tensor.channel_stride == 1);
}

inline bool has_packed_states(const Tensor& tensor, const Options& options) {
  const bool kv = options.state_layout == GDN_STATE_LAYOUT_KV;
  if (!tensor || tensor.is_compact()) return true;
  return (has_aligned_heads(tensor) && tensor.channel_stride == (kv ? kFixedDim : 1) &&
          tensor.inner_stride == (kv ? 1 : kFixedDim));
}

}  // namespace gdn::gpu::GDN_PLATFORM
