#pragma once

#include <algorithm>

#include "core/tensor.hpp"

namespace gdn::cpu {

constexpr int kCacheLine = 64;

// Into the second-level cache: a state would only push the current one out of the first.
// An integer, because the last line asked for may lie past the end of a buffer.
[[gnu::always_inline]] inline void prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// A stretch of memory for a loop to fetch, a little on each turn.
struct PrefetchCursor {
  uintptr_t address;
  uintptr_t step;

  template <int Lines>
  [[gnu::always_inline]] void fetch() {
    for (int line = 0; line < Lines; ++line) prefetch(address + line * kCacheLine);
    address += step;
  }

  // For a loop whose turn visits N vectors, and fetches a line with every Every-th of them.
  template <int N, int Every>
  [[gnu::always_inline]] void with_vector(int n) {
    if (n % Every == 0) prefetch(address + n / Every * kCacheLine);
    if (n == N - 1) address += step;
  }
};

// Fetches the next step's memory during this step's arithmetic. The hardware cannot foresee rows
// that lie a whole token apart, and a burst of prefetches would stall as the loads themselves do,
// so the inner loops report their progress and lines are requested in proportion to it.
class Prefetcher {
 public:
  void clear() { size_ = current_ = lines_ = credit_ = state_bytes_ = 0; }

  // Rows beyond the capacity are dropped, which costs only time.
  void add_rows(const std::byte* first_row, int64_t row_bytes, int64_t rows, int64_t pitch) {
    const auto address = reinterpret_cast<uintptr_t>(first_row);
    const int64_t lines = (address % kCacheLine + row_bytes + kCacheLine - 1) / kCacheLine;
    for (int64_t first = 0; first < rows && size_ < kCapacity; first += kRowsTogether) {
      const int64_t count = std::min(kRowsTogether, rows - first);
      regions_[size_++] = {address + first * pitch, static_cast<uintptr_t>(pitch), count, lines};
      lines_ += count * lines;
    }
  }

  // One long stretch, which is most of the traffic of a short sequence.
  void set_state(const std::byte* first, int64_t bytes) {
    state_ = reinterpret_cast<uintptr_t>(first);
    state_bytes_ = bytes;
  }

  // A line of each of its pages, so that the searches for them overlap.
  void touch_state_pages() const {
    constexpr int kPage = 4096;
    for (int64_t offset = kPage; offset < state_bytes_; offset += kPage) prefetch(state_ + offset);
  }

  // For the short phases that come before the arithmetic, so that the memory is not idle in them.
  template <int Lines = 20>
  [[gnu::always_inline]] void burst() {
    constexpr int kBytes = Lines * kCacheLine;
    if (state_bytes_ < kBytes) return;
    for (int offset = 0; offset < kBytes; offset += kCacheLine) prefetch(state_ + offset);
    state_ += kBytes;
    state_bytes_ -= kBytes;
  }

  // For the phases that only compute, and leave the caches' buffers free.
  [[gnu::always_inline]] void trickle(int lines) { fetch_rows(int64_t{lines} << kFractionBits); }

  // Spreads what is left over this much work, in the unit that `advance` and `cursor` count in.
  void pace(int64_t work) {
    const double per_unit =
        (int64_t{1} << kFractionBits) / static_cast<double>(work > 0 ? work : 1);
    line_rate_ = static_cast<int64_t>(static_cast<double>(lines_) * per_unit) + 1;
    state_rate_ = static_cast<int64_t>(static_cast<double>(state_bytes_) * per_unit) + 1;
    credit_ = 0;
  }

  [[gnu::always_inline]] void advance(int64_t work) {
    fetch_rows(work * line_rate_);
    if (state_bytes_ == 0) return;
    const uintptr_t first = state_;
    const int64_t bytes = take_state(work);
    for (int64_t offset = 0; offset < bytes; offset += kCacheLine) prefetch(first + offset);
  }

  // As `advance`, for a loop so close to the memory's limit that even short bursts cost it a tenth.
  [[gnu::always_inline]] PrefetchCursor cursor(int64_t work, int turns) {
    fetch_rows(work * line_rate_);
    if (state_bytes_ == 0) return {reinterpret_cast<uintptr_t>(this), 0};
    const uintptr_t first = state_;
    return {first, static_cast<uintptr_t>(static_cast<int>(take_state(work)) / turns)};
  }

 private:
  static constexpr int kCapacity = 80;
  // More requests at once would take the buffers that ordinary loads need.
  static constexpr int64_t kRowsTogether = 4;

  static constexpr int kFractionBits = 24;

  struct Region {
    uintptr_t line, pitch;
    int64_t rows, lines_per_row;
  };

  [[gnu::always_inline]] int64_t take_state(int64_t work) {
    const int64_t due = work * state_rate_ >> kFractionBits;
    const int64_t bytes = due < state_bytes_ ? due : state_bytes_;
    state_ += bytes;
    state_bytes_ -= bytes;
    return bytes;
  }

  // A line from every row of a region at once: the rows lie in different pages, and a prefetch
  // holds up the instructions behind it until its page is found, so those searches had better
  // overlap.
  [[gnu::always_inline]] void fetch_rows(int64_t credit) {
    credit_ += credit;
    while (credit_ > 0 && current_ < size_) {
      Region& region = regions_[current_];
      for (int64_t row = 0; row < region.rows; ++row) prefetch(region.line + row * region.pitch);
      credit_ -= region.rows << kFractionBits;
      lines_ -= region.rows;
      region.line += kCacheLine;
      if (--region.lines_per_row == 0) ++current_;
    }
  }

  Region regions_[kCapacity];
  int64_t size_ = 0, current_ = 0, lines_ = 0;
  int64_t line_rate_ = 0, credit_ = 0;
  uintptr_t state_ = 0;
  int64_t state_bytes_ = 0, state_rate_ = 0;
};

}  // namespace gdn::cpu
