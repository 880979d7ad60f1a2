#pragma once

#include <utility>

#include "harness/cases/generator.hpp"

namespace cli {

// What `check` runs when it is given no case: small, and every option at least once.
std::vector<std::pair<std::string, harness::Recipe>> builtin_cases();

}  // namespace cli
