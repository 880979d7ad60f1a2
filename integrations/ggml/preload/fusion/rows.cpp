#include "fusion/rows.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

namespace gdn::ggml {
namespace {

// The sequence whose final state or snapshot goes to this row, or -1.
int64_t writer_of(int64_t row, const Rows& rows, int64_t sequences) {
  const int64_t place = row - rows.first;
  const int64_t index = rows.ages > 1 ? place % rows.age_stride : place;
  return place >= 0 && index < sequences && row <= rows.at(index, rows.ages - 1) ? index : -1;
}

}  // namespace

void Routes::plan(const Rows& rows, std::span<const int32_t> indices, int64_t sequences,
                  int64_t tokens) {
  for (auto* list : {&read_slots, &write_slots, &snapshot_at, &snapshot_slots}) list->clear();
  moves.clear();

  // A call can read any row but one that another of its sequences writes.
  bool must_move = false;
  for (int64_t i = 0; i < rows.count; ++i) {
    const int64_t from = indices[i] == rows.zeroed ? -1 : indices[i];
    const bool advances = i < sequences;
    if (advances) read_slots.push_back(from);
    if (from == rows.at(i) || (advances && from < 0)) continue;
    moves.push_back({from, rows.at(i)});
    const int64_t writer = writer_of(from, rows, sequences);
    must_move = must_move || !advances || (writer >= 0 && writer != i);
  }
  if (!must_move) moves.clear();

  for (int64_t i = 0; i < sequences; ++i) {
    write_slots.push_back(rows.at(i));
    if (must_move && read_slots[i] >= 0) read_slots[i] = rows.at(i);
    for (int64_t age = 1; age < rows.ages; ++age) {
      snapshot_at.push_back((i + 1) * tokens - 1 - age);
      snapshot_slots.push_back(rows.at(i, age));
    }
  }
}

// A strip of every row is read before any is written, so cycles need no care.
void move_rows(std::span<const Move> moves, float* cache, int64_t row_size, int share, int shares) {
  constexpr int64_t kStrip = 2048;
  std::vector<float> held(moves.size() * kStrip);  // stays zero for the moves from zeros
  const int64_t end = row_size * (share + 1) / shares;
  for (int64_t column = row_size * share / shares; column < end; column += kStrip) {
    const int64_t count = std::min(kStrip, end - column);
    for (size_t m = 0; m < moves.size(); ++m) {
      if (moves[m].from < 0) continue;
      std::copy_n(cache + moves[m].from * row_size + column, count, &held[m * kStrip]);
    }
    for (size_t m = 0; m < moves.size(); ++m) {
      std::copy_n(&held[m * kStrip], count, cache + moves[m].to * row_size + column);
    }
  }
}

// The low half counts arrivals. The last to arrive clears it and counts a round in the high half.
void wait_for_all(uint32_t& word, int shares) {
  constexpr uint32_t kRound = 1 << 16;
  const std::atomic_ref state(word);
  const uint32_t before = state.fetch_add(1);
  if (static_cast<int>(before % kRound) == shares - 1) state += kRound - shares;
  while (state / kRound == before / kRound) std::this_thread::yield();
}

}  // namespace gdn::ggml
