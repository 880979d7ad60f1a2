// llama.cpp's two caches hold a row for each sequence: its state in one, its history in the other.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gdn::ggml {

// Row first + i takes what the row named by index i held, and for i below `sequences` that then
// advances by the tokens. The indices are known only as the graph runs.
struct Rows {
  int32_t first = 0;
  int32_t count = 0;    // 0 for a layer that starts from zeros and keeps nothing
  int32_t zeroed = -1;  // a row that counts as zeros, for new sequences
  // The state `age` tokens before a sequence's last goes age * age_stride rows after its own.
  int32_t ages = 1;
  int32_t age_stride = 0;

  [[nodiscard]] int64_t at(int64_t index, int64_t age = 0) const {
    return first + index + age * age_stride;
  }

  bool operator==(const Rows&) const = default;
};

struct Move {
  int64_t from, to;  // from -1: zeros
};

// The slots of a gdnkit call on the caches, and the moves that have to come before it.
struct Routes {
  std::vector<int64_t> read_slots, write_slots, snapshot_at, snapshot_slots;
  std::vector<Move> moves;

  void plan(const Rows& rows, std::span<const int32_t> indices, int64_t sequences, int64_t tokens);
};

// Makes all the moves as if at once, in this share of the columns.
void move_rows(std::span<const Move> moves, float* cache, int64_t row_size, int share, int shares);

// Returns once all the workers have called it. `word` starts at zero.
void wait_for_all(uint32_t& word, int shares);

}  // namespace gdn::ggml
