// Whether what a call writes shares a byte with anything else it is given.
#pragma once

#include "api/view.hpp"

namespace gdn {

class Footprints {
 public:
  void add_view(const char* name, const gdn_view& view, int64_t span_bytes, bool written);
  void add_buffer(const char* name, const void* data, size_t bytes, bool written);

  [[nodiscard]] bool check_disjoint() const;

  struct Region {
    const char* name;
    const gdn_view* view;  // null: every byte of the range
    uintptr_t begin, end;
    bool written;
  };

 private:
  static constexpr int kCapacity = sizeof(gdn_call) / sizeof(gdn_view) + 3;  // and the buffers

  Region regions_[kCapacity];
  int count_ = 0;
};

}  // namespace gdn
