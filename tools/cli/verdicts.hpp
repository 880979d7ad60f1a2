#pragma once

#include <algorithm>

#include "harness/metric.hpp"

namespace cli {

// The output that comes nearest to its bound, or passes it furthest.
inline harness::Verdict worst_of(const std::vector<harness::Verdict>& verdicts) {
  const auto rank = [](const harness::Verdict& verdict) {
    return std::pair(!verdict.ok(), verdict.error > 0 ? verdict.error / verdict.bound : 0);
  };
  return *std::max_element(verdicts.begin(), verdicts.end(),
                           [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
}

}  // namespace cli
