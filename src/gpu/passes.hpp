// A long call runs in passes over its tokens or its chunks, which reuse the same intermediates.
// One sequence at most crosses from a pass to the next, and its fp32 state is carried over in the
// workspace, so no bit depends on where the passes end.
#pragma once

#include "gpu/basics.hpp"

namespace gdn::gpu {

// Tokens or chunks, counted from a sequence's start.
struct Stretch {
  int64_t begin, end;
};

struct Pass {
  int64_t index, first, end;

  // Its part of the `count` units from `start`. They come in steps, which are not cut: each belongs
  // to the pass in which it begins.
  [[nodiscard]] GDN_HOST_DEVICE Stretch stretch(int64_t start, int64_t count, int step) const {
    const auto cut = [&](int64_t edge) {
      if (edge <= start) return int64_t{0};
      if (edge - start >= count || step == 1) return lesser(count, edge - start);
      return lesser(count, divide(edge - start + step - 1, step).whole * step);
    };
    return {cut(first), cut(end)};
  }

  [[nodiscard]] GDN_HOST_DEVICE bool holds(int64_t unit) const {
    return unit >= first && unit < end;
  }

  static constexpr int kCarrySlots = 2;
  [[nodiscard]] GDN_HOST_DEVICE int carry_in() const { return 1 - carry_out(); }
  [[nodiscard]] GDN_HOST_DEVICE int carry_out() const { return static_cast<int>(index & 1); }
};

struct Passes {
  int64_t total = 0;
  int64_t each = 1;
  int64_t overhang = 0;  // the most by which a step passes the end of its pass

  static Passes single(int64_t total) { return {total, greater<int64_t>(total, 1)}; }

  // No step is longer than a pass, so a sequence leaves out none.
  static Passes within(int64_t bytes, int64_t total, int64_t unit_bytes, int64_t longest_step) {
    if (unit_bytes == 0) return single(total);
    const int64_t overhang = longest_step - 1;
    return {total, greater(bytes / unit_bytes - overhang, longest_step), overhang};
  }

  [[nodiscard]] int64_t count() const { return greater<int64_t>(pieces(total, each), 1); }
  [[nodiscard]] int carry_slots() const { return count() > 1 ? Pass::kCarrySlots : 0; }

  // The last is open, since an empty sequence may start at the very end.
  [[nodiscard]] Pass at(int64_t index) const {
    return {index, index * each, index + 1 < count() ? (index + 1) * each : INT64_MAX};
  }

  // The most units that a pass takes. The first takes as many as any.
  [[nodiscard]] int64_t units(int64_t index = 0) const {
    return lesser(total - index * each, each + overhang);
  }
};

}  // namespace gdn::gpu
