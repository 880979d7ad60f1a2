#include "api/dispatch.hpp"

#include <algorithm>

namespace gdn {
namespace {

// Finds the best kernel for one length, and how much longer a sequence may be for that to hold.
class Contest {
 public:
  Contest(const Request& request, const Operation& operation, bool trees, int64_t length)
      : request_(request), operation_(operation), trees_(trees), lengths_{length} {}

  Choice winner(std::span<const Kernel> kernels) {
    const Kernel* forced = request_.forced;
    if (forced != nullptr && admits(*forced)) return {forced, lengths_, request_.forced_by};
    for (const Kernel& kernel : kernels) {
      if (competes(kernel) && admits(kernel)) return {&kernel, lengths_, reason_for(kernel)};
    }
    return {};
  }

 private:
  bool competes(const Kernel& kernel) {
    const Backend& backend = *kernel.backend;
    if (const Kernel* forced = request_.forced) {
      return &backend == forced->backend || &backend == forced->backend->base;
    }
    if (backend.device != request_.device) return false;
    if (backend.base == nullptr) return backend.why_unavailable() == nullptr;
    // An extension's absence is worth telling. Asking for one can change the process, as with AMX,
    // so a plan that could not use it does not.
    const char* why = why_unsupported(kernel, request_.options);
    if (why == nullptr) why = backend.why_unavailable();
    return why == nullptr || pass_over(why);
  }

  bool admits(const Kernel& kernel) {
    if (operation_.differentiates) return operation_.is_in(kernel.operations);
    if (const char* why = why_unsupported(kernel, request_.options)) return pass_over(why);
    if (!operation_.is_in(kernel.operations)) {
      return pass_over("the kernels before it do not serve this operation");
    }
    const Backend& backend = *kernel.backend;
    const int64_t longest = trees_ ? kernel.largest_tree : INT64_MAX;
    if (lengths_.shortest > longest) return pass_over("the tree is too large for one chunk");
    const bool has_threshold = kernel.faster_from != nullptr && &kernel != request_.forced;
    const int64_t shortest =
        has_threshold ? kernel.faster_from(request_.options, request_.tuning) : 0;
    if (lengths_.shortest < shortest) {
      lengths_.longest = std::min(lengths_.longest, shortest - 1);
      return pass_over(backend.base != nullptr
                           ? "the sequence is too short for a matrix unit to be faster"
                           : "the sequence is too short for chunks to be faster");
    }
    if (backend.why_slow != nullptr && &kernel != request_.forced) {
      if (const char* why = backend.why_slow()) return pass_over(why);
    }
    lengths_.longest = std::min(lengths_.longest, longest);
    return true;
  }

  bool pass_over(const char* why) {
    passed_over_ = why;
    return false;
  }

  [[nodiscard]] const char* reason_for(const Kernel& kernel) const {
    if (operation_.differentiates) return "the best kernel here that has a backward pass";
    if (passed_over_ != nullptr) return passed_over_;
    return kernel.faster_from != nullptr ? "the sequence is long enough for chunks to be faster"
                                         : "the best kernel that this machine can run";
  }

  const Request& request_;
  const Operation& operation_;
  bool trees_;
  Lengths lengths_;
  const char* passed_over_ = nullptr;  // why the latest better kernel was not taken
};

}  // namespace

Route::Route(std::span<const Kernel> kernels, const Request& request, const Operation& operation,
             bool trees) {
  for (int64_t length = 0; count_ < kMaxChoices;) {
    const Choice choice = Contest(request, operation, trees, length).winner(kernels);
    if (choice.kernel == nullptr) break;
    choices_[count_++] = choice;
    if (choice.lengths.longest == INT64_MAX) return;
    length = choice.lengths.longest + 1;
  }
  count_ = 0;  // some length is left without a kernel
}

const Choice& Route::choice_for(int64_t length) const {
  const Choice* choice = choices_;
  while (!choice->lengths.holds(length)) ++choice;
  return *choice;
}

Lengths Route::lengths_of(Algorithm algorithm) const {
  for (const Choice& choice : choices()) {
    if (choice.kernel->algorithm == algorithm) return choice.lengths;
  }
  return kNoLengths;
}

}  // namespace gdn
