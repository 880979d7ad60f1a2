// Compact slots in a device's memory, reached through the public API alone.
#pragma once

#include <gdnkit/gdn.hpp>

#include "harness/runner/buffer.hpp"

namespace harness {

struct CompactFormat {
  gdn_storage storage = GDN_STORAGE_INT16;
  int deferred = 8;
};

// The slots start as 0xff bytes, and end at a guard page.
class CompactPool {
 public:
  // `gap` bytes lie between two slots.
  CompactPool(const gdn_config& config, CompactFormat format, int64_t slots, int64_t gap = 0);

  [[nodiscard]] gdn_view view() const { return view(0, slots_); }
  [[nodiscard]] gdn_view view(int64_t first, int64_t count) const;

  // Plain states, in the config's layout. A slot of -1 takes nothing and gives zeros.
  void write(const Indices& slots, const Tensor& states) const;
  [[nodiscard]] Tensor read(const Indices& slots) const;

  // The slots' own bytes, as a row of 32-bit words each.
  [[nodiscard]] Tensor words(const Indices& slots) const;
  void set_words(const Indices& slots, const Tensor& words);

  // check() throws if a byte outside these slots has changed since checkpoint().
  void checkpoint() { buffer_.checkpoint(); }
  void check(const Indices& written) const { buffer_.check(layout_.rows(written)); }

 private:
  void copy(const Indices& slots, Tensor& states, bool into_pool) const;

  gdn_config config_;
  gdnkit::Plan plan_;
  Device* device_;
  int64_t slots_, slot_bytes_;
  Layout layout_;  // in words
  Buffer buffer_;
};

}  // namespace harness
