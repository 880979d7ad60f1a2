#include "diagnose/regions.hpp"

#include <algorithm>
#include <cmath>

namespace diagnose {
namespace {

using harness::Indices;
using harness::Shape;
using harness::Tensor;
using std::int64_t;

// Equal neighbours are common in 16 bits; six in a row are not, nor is a whole line of three.
constexpr int64_t kLongRun = 6;
constexpr int64_t kShortestLine = 3;

// Marks the runs of one value along an axis, where that value is wrong. Unless it is zero, the
// right values must also vary, or a wrong factor on a constant would pass for a fill.
void mark_runs(const std::vector<float>& theirs, const std::vector<float>& right, int64_t length,
               int64_t stride, std::vector<bool>& marked) {
  if (length < kShortestLine) return;
  for (int64_t first = 0; first < static_cast<int64_t>(theirs.size()); ++first) {
    const int64_t index = first / stride % length;
    const float value = theirs[first];
    if (std::isinf(value) || (index > 0 && theirs[first - stride] == value)) continue;
    int64_t run = 0;
    float low = right[first];
    float high = low;
    for (; index + run < length && theirs[first + run * stride] == value; ++run) {
      low = std::min(low, right[first + run * stride]);
      high = std::max(high, right[first + run * stride]);
    }
    const bool wrong = std::max(high - value, value - low) > 0.1F * std::abs(value) + 1e-7F;
    const bool varies = high - low > 0.1F * std::max(high, -low);
    if (run < std::min(length, kLongRun) || !wrong || (value != 0 && !varies)) continue;
    for (int64_t i = 0; i < run; ++i) marked[first + i * stride] = true;
  }
}

std::string ranges(const std::vector<bool>& present) {
  constexpr int kMostRanges = 6;
  std::string text;
  int count = 0;
  for (auto begin = std::find(present.begin(), present.end(), true); begin != present.end();) {
    if (++count > kMostRanges) return text + ", ...";
    const auto end = std::find(begin, present.end(), false);
    if (begin == present.begin() && end == present.end()) return "";
    text += (text.empty() ? "" : ", ") + std::to_string(begin - present.begin());
    if (end - begin > 1) text += "-" + std::to_string(end - present.begin() - 1);
    begin = std::find(end, present.end(), true);
  }
  return text;
}

}  // namespace

std::optional<Position> first_divergence(const Tensor& theirs, const Tensor& right, double bound,
                                         bool from_the_end) {
  if (right.size() == 0) return {};
  const int64_t rows = right.shape()[0];
  const int64_t heads = right.shape()[1];
  const int64_t width = right.row_size() / heads;
  const Tensor rounded = right.as(theirs.dtype());

  std::vector<double> error(rows * heads);
  std::vector<double> size(rows * heads);
  std::vector<double> usual(heads);
  for (int64_t i = 0; i < right.size(); ++i) {
    const double want = right.at(i);
    const double got = theirs.at(i);
    if (!std::isfinite(want)) continue;
    // A value near the midpoint of two 16-bit numbers may round to either.
    const double off = std::max(std::abs(got - want) - std::abs(rounded.at(i) - want), 0.0);
    error[i / width] += std::isfinite(got) ? off * off : INFINITY;
    size[i / width] += want * want;
    usual[i / width % heads] += want * want / static_cast<double>(rows);
  }
  // With the halving, a head that passes its bound always has such a position.
  for (int64_t step = 0; step < rows * heads; ++step) {
    const int64_t i = from_the_end ? (rows - 1 - step / heads) * heads + step % heads : step;
    if (error[i] > bound * bound * (size[i] + usual[i % heads]) / 2) {
      return Position{i / heads, i % heads};
    }
  }
  return {};
}

std::vector<Unwritten> find_unwritten(const Tensor& theirs, const Tensor& right) {
  const std::vector<float> got = theirs.floats();
  const std::vector<float> want = right.floats();
  std::vector<bool> marked(got.size());
  int64_t stride = 1;
  for (int axis = theirs.rank() - 1; axis >= 0 && !got.empty(); --axis) {
    mark_runs(got, want, theirs.shape()[axis], stride, marked);
    stride *= theirs.shape()[axis];
  }

  Unwritten nans = {NAN, {}};
  std::map<float, Indices> by_fill;
  int64_t count = 0;
  for (int64_t i = 0; i < theirs.size(); ++i) {
    if (!std::isfinite(want[i])) continue;
    if (std::isnan(got[i])) nans.elements.push_back(i);
    if (!marked[i]) continue;
    by_fill[got[i]].push_back(i);
    ++count;
  }

  std::vector<Unwritten> regions;
  if (!nans.elements.empty()) regions.push_back(nans);
  // A buffer has one fill. Runs of many values come from reading one row again and again.
  for (const auto& [fill, elements] : by_fill) {
    if (2 * static_cast<int64_t>(elements.size()) > count) regions.push_back({fill, elements});
  }
  return regions;
}

std::vector<std::string> extent(const Indices& elements, const Shape& shape) {
  std::vector<std::string> axes(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    std::vector<bool> present(shape[axis]);
    for (const int64_t element : elements) present[element / stride % shape[axis]] = true;
    axes[axis] = ranges(present);
  }
  return axes;
}

}  // namespace diagnose
