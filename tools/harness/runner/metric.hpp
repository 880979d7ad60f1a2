// The error of an output and the bound it has to keep (docs/contract.md, "Precision").
#pragma once

#include "harness/runner/runner.hpp"

namespace harness {

// kExpected is for inputs that are not finite themselves. Where one row of a head of `ref` has such
// a number, that row of `out` needs one too, and is not compared otherwise.
enum class NonFinite { kWrong, kExpected };

// ||out - ref|| / ||ref|| for each index of axis 1, over all the other axes. What rounding to a
// 16-bit `out` explains is left out. Any NaN, and an infinity that `ref` lacks, gives infinity.
std::vector<double> head_errors(const Tensor& out, const Tensor& ref,
                                NonFinite non_finite = NonFinite::kWrong);
double worst_head_error(const Tensor& out, const Tensor& ref);

// The tensor with its heads along axis 1, which the gradient of a parameter lacks.
Tensor with_head_axis(const std::string& name, const Tensor& tensor);

double base_bound(gdn_device device, gdn_precision precision);

// The head that comes nearest to its bound, or passes it by the largest factor.
struct Verdict {
  std::string output;
  int64_t head = 0;  // a channel, in a history
  double error = 0;
  double bound = 0;

  [[nodiscard]] bool ok() const { return error <= bound; }
};

// Whether bounds grow with the memory of a head that hardly decays.
enum class Allowance { kPerToken, kNone };

// One verdict for each output that both `result` and `expected` have.
std::vector<Verdict> judge(const Case& c, const Result& result, const Tensors& expected,
                           Allowance allowance = Allowance::kPerToken);

}  // namespace harness
