#pragma once

#include "core/tensor.hpp"

namespace gdn::cpu {

// Fetches the next step's memory during this step's arithmetic. The hardware cannot foresee rows
// that lie a whole token apart, and a burst of prefetches would stall as the loads themselves do,
// so the inner loops report their progress and lines are requested in proportion to it.
class Prefetcher {
 public:
  void clear() { size_ = current_ = lines_ = left_in_row_ = 0; }

  // A region beyond the capacity is dropped, which costs only time.
  void add(const std::byte* first_row, int64_t row_bytes, int64_t rows = 1, int64_t pitch = 0) {
    if (size_ == kCapacity || rows <= 0) return;
    const auto address = reinterpret_cast<uintptr_t>(first_row);
    const int64_t lines = (static_cast<int64_t>(address % kLine) + row_bytes + kLine - 1) / kLine;
    regions_[size_++] = {address, static_cast<uintptr_t>(pitch), rows, lines};
    lines_ += rows * lines;
  }

  // Spreads the regions over this much work, in any unit that `advance` uses too.
  void pace(int64_t work) {
    rate_ = (lines_ << kFractionBits) / (work + 1) + 1;
    credit_ = 0;
  }

  [[gnu::always_inline]] void advance(int64_t work) {
    credit_ += work * rate_;
    int64_t due = credit_ >> kFractionBits;
    credit_ -= due << kFractionBits;
    while (due > 0 && (left_in_row_ > 0 || next_row())) {
      const int64_t lines = due < left_in_row_ ? due : left_in_row_;
      const uintptr_t first = line_;
      line_ += lines * kLine;
      left_in_row_ -= lines;
      due -= lines;
      for (int64_t i = 0; i < lines; ++i) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the last line may end past the buffer
        __builtin_prefetch(reinterpret_cast<const void*>(first + i * kLine), 0, kFirstLevel);
      }
    }
  }

 private:
  static constexpr int kCapacity = 24;
  static constexpr int64_t kLine = 64;
  static constexpr int kFractionBits = 24;
  static constexpr int kFirstLevel = 3;

  struct Region {
    uintptr_t row, pitch;
    int64_t rows, lines_per_row;
  };

  [[gnu::always_inline]] bool next_row() {
    if (current_ == size_) return false;
    Region& region = regions_[current_];
    line_ = region.row;
    left_in_row_ = region.lines_per_row;
    region.row += region.pitch;
    if (--region.rows == 0) ++current_;
    return true;
  }

  Region regions_[kCapacity];
  int64_t size_ = 0, current_ = 0, lines_ = 0;
  uintptr_t line_ = 0;
  int64_t left_in_row_ = 0;
  int64_t rate_ = 0, credit_ = 0;
};

}  // namespace gdn::cpu
