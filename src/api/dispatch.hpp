// Which kernel takes a sequence. Only the plan, the operation, the sequence's own length and
// whether the call has parent_ids have a say, so a sequence's bits never depend on its batch.
#pragma once

#include "core/kernel.hpp"

namespace gdn {

struct Choice {
  const Kernel* kernel = nullptr;
  Lengths lengths;
  const char* reason = "";
};

struct Request {
  const Options& options;
  gdn_device device;
  // It comes first at every length. What it cannot serve goes to the others of its backend, or
  // of the one that it extends.
  const Kernel* forced = nullptr;
  const char* forced_by = "";
  GpuTuning tuning = {};
};

// The kernels of one operation, on chains or on trees.
class Route {
 public:
  Route() = default;
  // `kernels` are best first.
  Route(std::span<const Kernel> kernels, const Request& request, const Operation& operation,
        bool trees);

  // By rising length, and without gaps. None if no kernel serves the operation.
  [[nodiscard]] std::span<const Choice> choices() const { return {choices_, count_}; }

  [[nodiscard]] const Choice& choice_for(int64_t length) const;
  [[nodiscard]] Lengths lengths_of(Algorithm algorithm) const;

 private:
  // Enough for three specialised kernels, however their lengths overlap.
  static constexpr size_t kMaxChoices = 7;

  Choice choices_[kMaxChoices];
  size_t count_ = 0;
};

inline const char* why_unsupported(const Kernel& kernel, const Options& options) {
  return kernel.why_unsupported != nullptr ? kernel.why_unsupported(options) : nullptr;
}

}  // namespace gdn
