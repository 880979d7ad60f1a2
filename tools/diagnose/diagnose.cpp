#include "diagnose/diagnose.hpp"

#include <algorithm>
#include <cmath>

#include "diagnose/mistakes.hpp"

namespace diagnose {
namespace {

using harness::Tensor;
using harness::Tensors;
using std::int64_t;

// Their kernel may have 16-bit noise on top of its mistake, so a mistake need not reproduce their
// numbers to the bound: it has to come within that noise and remove most of the error.
constexpr double kMostNoise = 3e-2;
constexpr double kLeastGain = 3;

// Marks as NaN the lines that a mistake blows up, where fp32 and fp64 part ways.
Tensors without_overflow(Tensors outputs) {
  for (auto& [name, tensor] : outputs) {
    const int64_t width = tensor.shape().back();
    for (int64_t first = 0; first < tensor.size(); first += width) {
      bool overflows = false;
      for (int64_t i = first; i < first + width; ++i)
        overflows |= !(std::abs(tensor.at(i)) < 1e30F);
      for (int64_t i = first; overflows && i < first + width; ++i) tensor.set(i, NAN);
    }
  }
  return outputs;
}

// The error of each of their outputs, over what they wrote and `model` holds a number for.
// Infinite if that is nothing at all.
std::vector<double> errors(const Tensors& theirs, const Tensors& model,
                           const std::vector<Finding>& findings) {
  std::vector<double> each;
  bool compared = false;
  for (const Finding& finding : findings) {
    Tensor got = theirs.at(finding.verdict.output);
    Tensor want = model.at(finding.verdict.output);
    for (const Unwritten& region : finding.unwritten) {
      for (const int64_t element : region.elements) want.set(element, NAN);
    }
    for (int64_t i = 0; i < want.size(); ++i) {
      const bool counts = !std::isnan(want.at(i));
      compared |= counts;
      if (counts) continue;
      got.set(i, 0);
      want.set(i, 0);
    }
    each.push_back(harness::worst_head_error(got, want));
  }
  if (!compared) each.assign(each.size(), INFINITY);
  return each;
}

bool within_bounds(const std::vector<double>& errors, const std::vector<Finding>& findings) {
  return std::equal(errors.begin(), errors.end(), findings.begin(),
                    [](double error, const Finding& of) { return error <= of.verdict.bound; });
}

double worst(const std::vector<double>& errors) {
  return *std::max_element(errors.begin(), errors.end());
}

void find_mistake(const harness::Case& c, const Tensors& theirs, const Tensors& reference,
                  Examination& examination) {
  std::vector<Finding>& findings = examination.findings;
  const std::vector<double> unexplained = errors(theirs, reference, findings);
  if (within_bounds(unexplained, findings)) return;

  double to_beat = std::min(kMostNoise, worst(unexplained) / kLeastGain);
  Tensors best;
  for (const Mistake& mistake : known_mistakes(c, reference)) {
    Tensors model = without_overflow(mistake.outputs());
    model.insert(reference.begin(), reference.end());
    const std::vector<double> left = errors(theirs, model, findings);
    if (!(worst(left) < to_beat)) continue;
    examination.diagnosis = {mistake.name, mistake.detail, worst(left)};
    best = std::move(model);
    to_beat = 0.9 * worst(left);  // a tie goes to the commoner variant
    if (worst(left) < harness::base_bound(GDN_DEVICE_CPU, GDN_PRECISION_PRECISE) / 10) break;
  }
  if (!examination.diagnosis) return;
  // Zeros and NaN that the mistake produces were written after all.
  for (Finding& finding : findings) {
    const std::string& output = finding.verdict.output;
    if (!finding.verdict.ok()) finding.unwritten = find_unwritten(theirs.at(output), best[output]);
  }
}

}  // namespace

bool Examination::ok() const {
  return std::all_of(findings.begin(), findings.end(),
                     [](const Finding& finding) { return finding.verdict.ok(); });
}

Examination examine(const harness::Case& c, const harness::Result& theirs) {
  Tensors reference = harness::reference(c);
  Examination examination;
  std::vector<Finding> of_gradients;
  for (const harness::Verdict& verdict : harness::judge(c, theirs, reference)) {
    const std::string& name = verdict.output;
    const bool gradient = harness::is_gradient(name);
    Finding& finding =
        (gradient ? of_gradients : examination.findings).emplace_back(Finding{verdict, {}, {}});
    if (verdict.ok()) continue;
    finding.first = first_divergence(harness::with_head_axis(name, theirs[name]),
                                     harness::with_head_axis(name, reference.at(name)),
                                     verdict.bound, gradient && harness::is_per_token(name));
    finding.unwritten = find_unwritten(theirs[name], reference.at(name));
  }
  if (!examination.ok()) {  // the known mistakes are those of a forward pass
    const auto is_gradient = [](const auto& entry) { return harness::is_gradient(entry.first); };
    harness::Case forward = c;
    std::erase_if(forward.inputs, is_gradient);
    std::erase_if(reference, is_gradient);
    find_mistake(forward, theirs.outputs, reference, examination);
  }
  examination.findings.insert(examination.findings.end(), of_gradients.begin(), of_gradients.end());
  return examination;
}

}  // namespace diagnose
