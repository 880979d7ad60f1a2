// The tokens of one sequence, from the call or in a commit from the journal: their ancestry, their
// raw q, k and v, and the convolution over them. Tokens are counted from the sequence's start.
#pragma once

#include <array>
#include <span>

#include "core/journal.hpp"
#include "core/kernel.hpp"

namespace gdn::reference {

class Tokens {
 public:
  Tokens(const Problem& problem, const Share& share, int64_t sequence);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const Sequence& sequence() const { return sequence_; }
  [[nodiscard]] const Journal& journal() const { return journal_; }

  [[nodiscard]] int64_t parent(int64_t token) const;

  // The token whose state and history the sequence leaves behind, or -1.
  [[nodiscard]] int64_t last() const;

  // Indices into snapshot_at.
  [[nodiscard]] std::span<const int64_t> snapshots_after(int64_t token) const;

  // What the recurrence sees: the convolution's result, or the raw input if there is none.
  void load(Qkv qkv, int head, int64_t token, double* values) const;

  // Writes all that the convolution of one head leaves behind. That may overwrite the incoming
  // history, so no token of the head may be loaded afterwards.
  void finish_convolution(Qkv qkv, int head) const;

 private:
  // The token under each tap, oldest first. -1, -2, ... reach back into the incoming history.
  using Window = std::array<int64_t, GDN_MAX_CONV_WIDTH>;

  [[nodiscard]] Window window_ending_at(int64_t token) const;
  [[nodiscard]] double raw(Qkv qkv, int head, int64_t token, int channel) const;
  void store_history(Qkv qkv, int head, int64_t token, const Tensor& to, int64_t slot) const;

  const Problem& problem_;
  std::span<const int64_t> snapshot_order_;
  bool commit_;
  Journal journal_;
  Sequence sequence_;
};

}  // namespace gdn::reference
