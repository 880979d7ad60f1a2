// The kernel under test, and expectations about tensors.
//
// GDNKIT_TESTS_SMALL=1 scales every test down as for the emulator, GDNKIT_TESTS_SEED=N draws other
// random cases, and GDNKIT_TESTS_CASES names the directory of case files.
#pragma once

#include <limits>

#include "harness/cases/generator.hpp"
#include "harness/runner/metric.hpp"
#include "placements.hpp"
#include "testing.hpp"

namespace tests {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// A chunked kernel need not serve every plan. Thrown out of a test, this marks all of it as
// skipped.
class Declined : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

class Kernel {
 public:
  explicit Kernel(const gdn_kernel_info& info);
  explicit Kernel(gdn_device device) : device_(device) {}  // whichever the library chooses

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] gdn_device device() const { return device_; }

  // Such a kernel runs every `precise` case as `fast`, so that it takes all the tests.
  [[nodiscard]] bool is_only_fast() const { return only_fast_; }
  [[nodiscard]] gdn_precision precision_for(const Case& c) const;
  [[nodiscard]] bool has_backward() const;
  [[nodiscard]] bool is_slow() const;
  [[nodiscard]] int64_t scaled(int64_t full, int64_t if_slow) const {
    return is_slow() ? if_slow : full;
  }
  // Each kernel gets its own numbers, so that together they see more cases.
  [[nodiscard]] Random random(Where where = Where()) const;

  [[nodiscard]] bool serves(const Case& c) const;
  [[nodiscard]] bool serves(Recipe recipe) const;
  // The most nodes of a tree that it does not leave to another kernel.
  [[nodiscard]] int64_t largest_tree() const;
  // Those of precise, fast and reproducible that it serves the recipe with.
  [[nodiscard]] std::vector<std::string> precisions(Recipe recipe) const;
  // One key head and two value heads, as small as it serves and preferably of awkward sizes.
  [[nodiscard]] Recipe small_recipe(const Indices& lengths, const Options& options = {}) const;

  // These expect that the kernel that runs is this one. Without a placement they take a hostile
  // one, a different one each time.
  [[nodiscard]] Runner bind(const Case& c, const Placement& placement, int threads = 1) const;
  [[nodiscard]] Result run(const Case& c, const Placement& placement, int threads = 1) const;
  [[nodiscard]] Result run(const Case& c) const;
  [[nodiscard]] Placement hostile() const;

  // Runs the case and expects its answers, or the reference's.
  void check(const Case& c, const Placement& placement, int threads = 1,
             Where where = Where()) const;
  void check(const Case& c, Where where = Where()) const;

 private:
  [[nodiscard]] Settings settings(const Case& c) const;

  std::string name_;
  gdn_device device_;
  bool chunked_ = false;
  bool only_fast_ = false;
  mutable uint64_t placements_ = 0;
};

std::string cases_directory();
std::string describe(const Case& c, const Placement& placement);

// The listed tokens of sequence `n`, counted from its start, as a plain run of one chain.
Case chain_of(const Case& c, int64_t n, const Indices& tokens);
// Makes the final states and histories in `previous` the initial ones of `c`.
void continue_from(Case& c, const Tensors& previous);
// Runs a case of one sequence as several calls of the given lengths.
Result run_in_pieces(const Kernel& kernel, const Case& c, const Indices& lengths,
                     const Placement& placement);

void expect_within_bounds(const Case& c, const Result& result, const Tensors& expected,
                          Allowance allowance = Allowance::kPerToken, Where where = Where());
void expect_same_bits(const Tensor& found, const Tensor& expected, const std::string& what,
                      Where where = Where());
// For each tensor of `expected`.
void expect_same_bits(const Tensors& found, const Tensors& expected, Where where = Where());
void expect_values(const std::vector<float>& found, const std::vector<float>& expected,
                   double relative_error, Where where = Where());

}  // namespace tests
