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
  // Every view of a call, its journal, the workspace and the status word.
  static constexpr size_t kCapacity = std::size(kOperands) + 3;

  Region regions_[kCapacity];
  int count_ = 0;
};

}  // namespace gdn
