#pragma once

#include <algorithm>
#include <limits>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "harness/runner/metric.hpp"

namespace cli {

// --tolerance is a bound in every precision, unlike a case's own, which asks nothing of `fast`.
inline void apply_tolerance(const Arguments& arguments, harness::Case& c, harness::Result& result) {
  if (!arguments.tolerance) return;
  c.tolerance = arguments.tolerance;
  if (result.precision == GDN_PRECISION_FAST) result.precision = GDN_PRECISION_PRECISE;
}

inline std::string describe_bound(double bound) {
  return bound < std::numeric_limits<double>::max() ? format("%.1e", bound) : "finite";
}

// The output that comes nearest to its bound, or passes it furthest.
inline harness::Verdict worst_of(const std::vector<harness::Verdict>& verdicts) {
  const auto rank = [](const harness::Verdict& verdict) {
    return std::pair(!verdict.ok(), verdict.error > 0 ? verdict.error / verdict.bound : 0);
  };
  return *std::max_element(verdicts.begin(), verdicts.end(),
                           [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
}

}  // namespace cli
