// Finds the raw inputs that a token's convolution window holds: its ancestors, then the history.
// Positions count from the sequence's start, so -1 is the newest of the history.
#pragma once

#include "core/journal.hpp"
#include "gpu/inputs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// The parents of one sequence's tokens.
class Lineage {
 public:
  Lineage() = default;  // a chain

  GDN_DEVICE Lineage(const Parents& parents, int64_t sequence, int64_t start) {
    const Tensor& ids = parents.parent_ids;
    if (!ids) return;
    first_ = ids.data +
             (sequence * ids.sequence_gap + start * ids.row_stride) * element_bytes(ids.dtype);
    step_ = ids.row_stride * element_bytes(ids.dtype);
  }

  GDN_DEVICE Lineage(const Journal& journal, int64_t start)
      : first_(reinterpret_cast<std::byte*>(&journal.parent(start))), step_(sizeof(int32_t)) {}

  [[nodiscard]] GDN_DEVICE int64_t ancestor(int64_t position, int back) const {
    GDN_NO_UNROLL
    for (; first_ != nullptr && back > 0 && position >= 0; --back) {
      // A checked parent is small, so the low word of a 64-bit one says all.
      position = *in_global_memory(reinterpret_cast<const int32_t*>(first_ + position * step_));
    }
    return position - back;
  }

 private:
  const std::byte* first_ = nullptr;
  int64_t step_ = 0;
};

// Raw inputs in the journal. Each call names one of the three, so that the journal's table of
// offsets can stay in registers.
GDN_DEVICE Plane raw_rows(const Journal& journal, QkvHead where, int64_t first, int count,
                          int channels) {
  if (!journal) return {};
  float* row = journal.raw(kValue, where.head, first);
  if (where.qkv == kQuery) row = journal.raw(kQuery, where.head, first);
  if (where.qkv == kKey) row = journal.raw(kKey, where.head, first);
  return dense_plane(row, count, channels);
}

// One channel of one sequence.
struct Window {
  Strand tokens, history;
  int width;

  [[nodiscard]] GDN_DEVICE Fetched fetch(int64_t position, bool wanted) const {
    return position < 0 ? history.fetch(width - 1 + position, wanted)
                        : tokens.fetch(position, wanted);
  }

  // Stores the history that ends with the token at `newest`. In place, a tap comes from itself or
  // from a newer one, so the oldest are written first.
  GDN_DEVICE void store_history(const Strand& to, const Lineage& lineage, int64_t newest) const {
    constexpr int kAtOnce = 3;
    if (to.data == nullptr) return;
    GDN_NO_UNROLL
    for (int first = 0; first < width - 1; first += kAtOnce) {
      Array<Fetched, kAtOnce> taps;
      GDN_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int back = width - 2 - first - i;
        taps[i] = fetch(lineage.ancestor(newest, greater(back, 0)), back >= 0);
      }
      GDN_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < width - 1) to.set(first + i, taps[i].value());
      }
    }
  }
};

// One channel of a head, token by token from the sequence's start.
GDN_DEVICE Strand token_strand(const Tensor& tensor, const Sequence& sequence, int head,
                               int channel) {
  if (sequence.length == 0) return {};
  return token_plane(tensor, sequence.index, sequence.start, 1, head, channel + 1)
      .transposed()
      .strand(channel);
}

// The same, tap by tap, of a history or of weights.
GDN_DEVICE Strand tap_strand(const Tensor& tensor, int64_t slot, int head, int channel) {
  return slot_plane(tensor, slot, head, channel + 1, 1).strand(channel);
}

}  // namespace gdn::gpu::GDN_PLATFORM
