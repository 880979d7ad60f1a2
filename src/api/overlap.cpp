// Byte ranges settle most pairs. Views that interleave in one buffer leave a bounded knapsack
// problem over their strides, which takes a few steps for any layout of nested rows.
#include "api/overlap.hpp"

#include <algorithm>

#include "api/error.hpp"
#include "api/view.hpp"

namespace gdn {
namespace {

using Region = Footprints::Region;

enum class Overlap { kNone, kFound, kUndecided };

// The offsets 0, stride, ..., steps * stride.
struct Term {
  int64_t stride, steps;
};

// The sums of one offset from each term.
class Offsets {
 public:
  void add(Term term) {
    if (term.stride == 0 || term.steps == 0) return;
    int at = count_++;
    for (; at > 0 && terms_[at - 1].stride > term.stride; --at) terms_[at] = terms_[at - 1];
    terms_[at] = term;
  }

  // By rising stride.
  [[nodiscard]] std::span<const Term> terms() const {
    return {terms_, static_cast<size_t>(count_)};
  }

  Overlap reaches(int64_t low, int64_t high) {
    merge();
    int64_t reach = 0;
    for (const Term& term : terms()) reach += term.stride * term.steps;
    int budget = kBudget;
    return search(count_ - 1, reach, low, high, budget);
  }

 private:
  static constexpr int kBudget = 1 << 16;

  // A term that continues the grid of a finer one without a gap becomes part of it.
  void merge() {
    int kept = 0;
    for (const Term term : terms()) {
      Term* finer = kept > 0 ? &terms_[kept - 1] : nullptr;
      if (finer != nullptr && term.stride <= finer->stride * (finer->steps + 1) &&
          term.stride % finer->stride == 0) {
        finer->steps += term.stride / finer->stride * term.steps;
      } else {
        terms_[kept++] = term;
      }
    }
    count_ = kept;
  }

  // Tries each offset of the coarsest term from which the finer ones could still hit the interval.
  Overlap search(int index, int64_t reach, int64_t low, int64_t high, int& budget) const {
    if (high < 0 || low > reach) return Overlap::kNone;
    if (index < 0) return Overlap::kFound;
    const auto [stride, steps] = terms_[index];
    const int64_t finer_reach = reach - stride * steps;
    for (int64_t offset = std::min(steps, high / stride) * stride;
         offset >= 0 && offset + finer_reach >= low; offset -= stride) {
      if (--budget < 0) return Overlap::kUndecided;
      const Overlap result = search(index - 1, finer_reach, low - offset, high - offset, budget);
      if (result != Overlap::kNone) return result;
    }
    return Overlap::kNone;
  }

  Term terms_[2 * GDN_MAX_RANK];
  int count_ = 0;
};

// Adds the region's axes, and returns the size of the blocks that they place.
int64_t add_axes(const Region& region, Offsets& offsets) {
  if (region.view == nullptr) return static_cast<int64_t>(region.end - region.begin);
  const gdn_view& view = *region.view;
  const int64_t element = element_bytes(view);
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    offsets.add({view.stride[axis] * element, view.shape[axis] - 1});
  }
  return element;
}

// Counting b's bytes backwards from its last turns "a byte of a is a byte of b" into a sum.
Overlap overlap_of(const Region& a, const Region& b) {
  Offsets offsets;
  const int64_t slack = (add_axes(a, offsets) - 1) + (add_axes(b, offsets) - 1);
  const auto distance = static_cast<int64_t>(b.end - 1 - a.begin);
  return offsets.reaches(distance - slack, distance);
}

// Two elements coincide if steps along the finer axes, in either direction, can undo one or more
// steps along a coarser axis.
Overlap self_overlap_of(const Region& region) {
  const gdn_view& view = *region.view;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] > 1 && view.stride[axis] == 0) return Overlap::kFound;
  }
  Offsets axes;
  add_axes(region, axes);
  int64_t finer_reach = 0;
  for (const Term& term : axes.terms()) {
    if (const int64_t distance = finer_reach - term.stride; distance >= 0) {
      Offsets offsets;
      for (const Term* finer = axes.terms().data(); finer != &term; ++finer) {
        offsets.add({finer->stride, 2 * finer->steps});
      }
      offsets.add({term.stride, term.steps - 1});
      const Overlap result = offsets.reaches(distance, distance);
      if (result != Overlap::kNone) return result;
    }
    finer_reach += term.stride * term.steps;
  }
  return Overlap::kNone;
}

bool check_none(Overlap overlap, const char* name, const char* other) {
  if (overlap == Overlap::kNone) return true;
  return refuse(name, overlap == Overlap::kFound ? ": overlaps " : ": may overlap ", other,
                overlap == Overlap::kFound ? "" : " (the strides are too tangled to tell)",
                ", expected memory of its own for whatever is written");
}

}  // namespace

void Footprints::add_view(const char* name, const gdn_view& view, int64_t span_bytes,
                          bool written) {
  if (span_bytes == 0) return;
  const auto begin = reinterpret_cast<uintptr_t>(view.data);
  regions_[count_++] = {name, &view, begin, begin + static_cast<uintptr_t>(span_bytes), written};
}

void Footprints::add_buffer(const char* name, const void* data, size_t bytes, bool written) {
  if (data == nullptr || bytes == 0) return;
  const auto begin = reinterpret_cast<uintptr_t>(data);
  const auto span = std::min<uint64_t>({bytes, kMaxSpanBytes, UINTPTR_MAX - begin});
  regions_[count_++] = {name, nullptr, begin, begin + static_cast<uintptr_t>(span), written};
}

bool Footprints::check_disjoint() const {
  const std::span<const Region> regions(regions_, count_);
  for (const Region& output : regions) {
    if (!output.written) continue;
    if (output.view != nullptr && !check_none(self_overlap_of(output), output.name, "itself")) {
      return false;
    }
    for (const Region& other : regions) {
      if (other.end <= output.begin || output.end <= other.begin) continue;
      if (other.written && &other <= &output) continue;  // itself, or a pair already seen
      if (!check_none(overlap_of(output, other), output.name, other.name)) return false;
    }
  }
  return true;
}

}  // namespace gdn
