// Runs cases on compact pools.
#pragma once

#include "harness/runner/compact_pool.hpp"
#include "kernel.hpp"

namespace tests {

constexpr CompactFormat kInt16 = {GDN_STORAGE_INT16, 8};
constexpr CompactFormat kFloat32 = {GDN_STORAGE_FLOAT32, 8};

std::string describe(CompactFormat format);

// Slots that hold some states, each with `logged` further tokens in its log. The reference fills
// them, so a kernel that reads them also shows that all agree on the format.
struct AgedSlots {
  AgedSlots(const Case& like, CompactFormat format, int64_t logged);

  Tensor words, states;
};

// Which of a call's buffers are compact. Those that the placement pools all take `in`.
struct CompactBuffers {
  std::optional<CompactFormat> in, out, snapshots;
};

// A case whose buffers of states have been replaced. `incoming` are the words of its initial
// states.
class CompactRunner {
 public:
  CompactRunner(const Kernel& kernel, const Case& c, const Placement& placement,
                CompactBuffers formats, const Tensor& incoming, int threads = 1);

  [[nodiscard]] const Runner& runner() const { return runner_; }
  void replace_incoming(const Tensor& words) { in_->set_words(runner_.slots().read, words); }
  [[nodiscard]] Tensor final_words() const { return out_->words(runner_.slots().write); }
  // With plain states, as Runner::result.
  [[nodiscard]] Result result() const;

 private:
  Runner runner_;
  std::shared_ptr<CompactPool> in_, out_, snapshots_;
};

// Ages the case's initial states, runs it and expects the reference's results from those.
Result check_compact(const Kernel& kernel, Case c, const Placement& placement,
                     CompactBuffers formats, int64_t logged, int threads = 1,
                     Where where = Where());

// Takes sequences of equal length through a pool in place, sequence n in slot n, a few tokens a
// call.
class Decoder {
 public:
  Decoder(const Kernel& kernel, const Case& c, CompactFormat format, int threads = 1);

  void run(int64_t first, int64_t tokens);
  void decode(int64_t first, int64_t end);

  // Tokens that have not been run have NaN.
  [[nodiscard]] Tensor outputs() const { return runner_.result()["o"]; }
  Runner& runner() { return runner_; }
  CompactPool& pool() { return pool_; }

 private:
  Runner runner_;
  gdnkit::Call whole_;
  CompactPool pool_;
};

}  // namespace tests
