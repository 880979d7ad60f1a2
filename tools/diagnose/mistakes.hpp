// The mistakes that implementations are known to make.
#pragma once

#include <functional>

#include "harness/cases/case.hpp"

namespace diagnose {

struct Mistake {
  std::string name;
  std::string detail;  // which of its variants
  // What an implementation that makes it writes. Outputs that it leaves right may be absent.
  std::function<harness::Tensors()> outputs;
};

// Those that the case can show, the commoner variants first. They refer to both arguments.
std::vector<Mistake> known_mistakes(const harness::Case& c, const harness::Tensors& reference);

}  // namespace diagnose
