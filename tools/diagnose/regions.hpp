// Where in an output things have gone wrong.
#pragma once

#include <optional>

#include "harness/cases/tensor.hpp"

namespace diagnose {

// Along the output's first two axes: a token and a head in `o`.
struct Position {
  std::int64_t row;
  std::int64_t head;
};

// The first that is off by more than `bound`, relative to itself or to the head's usual size.
// A backward pass starts `from_the_end`.
std::optional<Position> first_divergence(const harness::Tensor& theirs,
                                         const harness::Tensor& right, double bound,
                                         bool from_the_end);

// Elements that hold NaN, or runs that hold one number where the right ones vary: what a buffer
// looks like where nothing wrote it.
struct Unwritten {
  float fill = 0;
  harness::Indices elements;
};

std::vector<Unwritten> find_unwritten(const harness::Tensor& theirs, const harness::Tensor& right);

// For each axis the indices that `elements` have along it, as in "0-3, 7"; "" for all of them.
std::vector<std::string> extent(const harness::Indices& elements, const harness::Shape& shape);

}  // namespace diagnose
