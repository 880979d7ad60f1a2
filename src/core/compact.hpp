// The bytes of a compact slot: a record for each value head. A record holds a base state and a log
// of the updates S <- diag(decay) S + k u^T that have come since. All zeros is the zero state.
//
//   counts   a byte for every kCountColumns columns: the entries in the log
//   scales   with int16, a float for each column: the magnitude that kFullScale stands for
//   base     a panel for every 16 columns, whose rows follow each other. A row has a 32-bit word
//            for each column: the float of one key, or the int16s of an even key and, in the high
//            half, of the next one
//   log      `deferred` entries, each of k, u and the decay in fp32
//
// Keys and columns are padded to whole cache lines, with zeros in all but the decay.
#pragma once

#include "core/options.hpp"

namespace gdn {

// The counts of a head are equal. Each GPU thread group has its own, since it could not know
// whether another has read a shared one yet.
constexpr int kCountColumns = 4;

constexpr float kFullScale = 32767;
constexpr float kLeastScale = 0x1p-110F;  // a unit of it is still a normal number
// Turns an int16 in the high half of a word into a fraction of the scale.
constexpr float kHighHalfUnit = 1 / (kFullScale * 0x1p16F);
// Adding this rounds a number, and leaves it as an int16 in the low bits.
constexpr float kInt16Rounder = 0x1.8p23F;

// A column's scale, from the bits of its largest magnitude and the sum of those of all. It is up to
// an eighth larger, by a hash of the column. On a grid that never moved, an element that changes by
// less than half a unit between two rewrites would never change, and a repeated token would leave
// the state 1% off. Infinity and NaN stay, and spoil the whole column.
//
// A macro, as it serves numbers and vectors of any instruction set alike.
#define GDN_SCALE_BITS(largest, sum) \
  ((largest) < 0x7f700000U ? (largest) + ((sum)*0x9e3779b1U >> 12) : (largest))

class CompactHead {
 public:
  static constexpr int kLineWords = 16;

  GDN_HOST_DEVICE CompactHead(std::byte* data, CompactFormat format, int key_dim, int value_dim)
      : data_(data),
        format_(format),
        keys_(round_up(key_dim, +kLineWords)),
        columns_(round_up(value_dim, +kLineWords)) {}

  GDN_HOST_DEVICE CompactHead(const Tensor& pool, int64_t slot, int head, int key_dim,
                              int value_dim)
      : CompactHead(pool.data + 4 * (slot * pool.row_stride + head * pool.head_stride),
                    pool.compact, key_dim, value_dim) {}

  CompactHead(const Tensor& pool, int64_t slot, int head, const Options& options)
      : CompactHead(pool, slot, head, options.key_dim, options.value_dim) {}

  [[nodiscard]] GDN_HOST_DEVICE bool is_int16() const { return format_.storage == Storage::kInt16; }
  [[nodiscard]] GDN_HOST_DEVICE bool per_channel() const { return format_.per_channel_gate; }

  // With their padding.
  [[nodiscard]] GDN_HOST_DEVICE int keys() const { return keys_; }
  [[nodiscard]] GDN_HOST_DEVICE int columns() const { return columns_; }
  [[nodiscard]] GDN_HOST_DEVICE int gates() const { return per_channel() ? keys_ : kLineWords; }

  // Whatever the bytes, the log ends inside the record.
  [[nodiscard]] GDN_HOST_DEVICE int logged(int column = 0) const {
    const int count = counts()[column / kCountColumns];
    return count < format_.deferred ? count : format_.deferred;
  }
  [[nodiscard]] GDN_HOST_DEVICE bool holds(int64_t entries) const {
    return entries <= format_.deferred;
  }

  [[nodiscard]] GDN_HOST_DEVICE uint8_t* counts() const { return at<uint8_t>(0); }
  [[nodiscard]] GDN_HOST_DEVICE float* scales() const { return at<float>(scales_word()); }
  // The word that holds an element.
  [[nodiscard]] GDN_HOST_DEVICE float* base(int key, int column) const {
    return at<float>(base_word() + (column >> 4) * panel_words() +
                     (is_int16() ? key >> 1 : key) * kLineWords + (column & 15));
  }
  [[nodiscard]] GDN_HOST_DEVICE int panel_words() const { return word_rows() * kLineWords; }
  [[nodiscard]] GDN_HOST_DEVICE float* key(int entry) const { return at<float>(log_word(entry)); }
  [[nodiscard]] GDN_HOST_DEVICE float* update(int entry) const { return key(entry) + keys_; }
  [[nodiscard]] GDN_HOST_DEVICE float* decay(int entry) const { return update(entry) + columns_; }

  [[nodiscard]] GDN_HOST_DEVICE int entry_words() const { return keys_ + columns_ + gates(); }
  // From the record's start to the end of so many entries.
  [[nodiscard]] GDN_HOST_DEVICE int bytes(int entries) const { return 4 * log_word(entries); }

  // Words of which one changes with the state: counts, a scale, the base, and the latest u.
  static constexpr int kSamples = 4;
  [[nodiscard]] GDN_HOST_DEVICE uint32_t sample(int i, int column) const {
    if (i == 3 && logged() > 0) return *at<uint32_t>(log_word(logged() - 1) + keys_ + column);
    const int row = i == 1 ? scales_word() : base_word();
    return *at<uint32_t>(i == 0 ? 0 : row + column);
  }

 private:
  [[nodiscard]] GDN_HOST_DEVICE int word_rows() const { return is_int16() ? keys_ >> 1 : keys_; }
  [[nodiscard]] GDN_HOST_DEVICE int scales_word() const {
    return round_up(columns_ / kCountColumns / 4, +kLineWords);
  }
  [[nodiscard]] GDN_HOST_DEVICE int base_word() const {
    return scales_word() + (is_int16() ? columns_ : 0);
  }
  [[nodiscard]] GDN_HOST_DEVICE int log_word(int entry) const {
    return base_word() + word_rows() * columns_ + entry * entry_words();
  }

  template <class T>
  [[nodiscard]] GDN_HOST_DEVICE T* at(int word) const {
    return reinterpret_cast<T*>(as_global(data_) + 4 * word);
  }

  std::byte* data_;
  CompactFormat format_;
  int keys_, columns_;
};

inline int64_t compact_head_bytes(const Options& options, CompactFormat format) {
  return CompactHead(nullptr, format, options.key_dim, options.value_dim).bytes(format.deferred);
}

// No two formats of a plan have the same size, so a view's width names its format: int16 takes an
// odd number of cache lines and float32 an even one.
inline int64_t compact_slot_bytes(const Options& options, CompactFormat format) {
  return round_up<int64_t>(options.value_heads * compact_head_bytes(options, format), 128) +
         (format.storage == Storage::kInt16 ? 64 : 0);
}

// Whether a sequence may append to the log of the slot that it reads. Any other one that writes a
// compact slot leaves it a new base and an empty log.
GDN_HOST_DEVICE inline bool may_append(const Tensor& state_in, const Tensor& state_out,
                                       int64_t read_slot, int64_t write_slot) {
  return state_in.is_compact() && state_out.is(state_in) && read_slot >= 0 &&
         write_slot == read_slot;
}

}  // namespace gdn
