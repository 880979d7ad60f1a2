// Another implementation's outputs against the reference: how far off, where, and why.
#pragma once

#include "diagnose/regions.hpp"
#include "harness/runner/metric.hpp"

namespace diagnose {

struct Finding {
  harness::Verdict verdict;
  std::optional<Position> first;
  std::vector<Unwritten> unwritten;
};

struct Diagnosis {
  std::string name;
  std::string detail;
  double error = 0;  // of their outputs against those that this mistake gives
};

struct Examination {
  std::vector<Finding> findings;  // one for each of their outputs
  std::optional<Diagnosis> diagnosis;

  [[nodiscard]] bool ok() const;
};

// The device and precision of `theirs` set the bounds.
Examination examine(const harness::Case& c, const harness::Result& theirs);

}  // namespace diagnose
