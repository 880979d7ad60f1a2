// What holds for a view whatever tensor it stands for.
#pragma once

#include <span>

#include "core/operands.hpp"

namespace gdn {

// Beyond any address space, and small enough that sums of a few such spans cannot overflow.
constexpr int64_t kMaxSpanBytes = int64_t{1} << 57;

inline bool is_present(const gdn_view& view) { return view.rank != 0; }

// Only for a view whose type has been checked.
inline int64_t element_bytes(const gdn_view& view) {
  return view.dtype == GDN_BYTES ? 1 : element_bytes(static_cast<gdn_dtype>(view.dtype));
}

// Only for a view whose rank has been checked.
inline std::span<const int64_t> shape_of(const gdn_view& view) {
  return {view.shape, static_cast<size_t>(view.rank)};
}

// Checks rank, type, alignment, and that the buffer holds the shape. `span_bytes` becomes the
// distance from the first element to the end of the last: 0 if there is none.
[[nodiscard]] bool check_view(const char* name, const gdn_view& view, Elements elements,
                              int64_t& span_bytes);

// Whether two checked views name the same elements in the same order.
bool is_same_view(const gdn_view& a, const gdn_view& b);

}  // namespace gdn
