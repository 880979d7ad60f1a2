#include <algorithm>
#include <cmath>
#include <cstdio>

#include "cli/output.hpp"
#include "cli/target.hpp"
#include "cli/verdicts.hpp"
#include "diagnose/diagnose.hpp"
#include "harness/cases/case_file.hpp"

namespace cli {
namespace {

using diagnose::Examination;
using diagnose::Finding;
using harness::Case;

Row axis_names(const Case& c, const std::string& output) {
  if (harness::is_per_token(output)) return {"token", "head", "channel"};
  if (harness::is_sum_over_tokens(output)) return {"head", "channel"};
  const char* const first = output.ends_with("snapshots") ? "snapshot" : "sequence";
  if (output.find("history") != std::string::npos) return {first, "channel", "tap"};
  if (c.config().state_layout == GDN_STATE_LAYOUT_VK) {
    return {first, "head", "value channel", "key channel"};
  }
  return {first, "head", "key channel", "value channel"};
}

std::string describe_first(const Case& c, const Finding& finding) {
  if (!finding.first) return "";
  const std::string& output = finding.verdict.output;
  const Row axes = axis_names(c, output);
  if (axes[0] == "head") return "head " + std::to_string(finding.first->head);
  std::string text = axes[0] + " " + std::to_string(finding.first->row);
  if (axes[0] == "snapshot") {
    text += " (token " + std::to_string(c["snapshot_at"].index(finding.first->row)) + ")";
  }
  return text + ", " + axes[1] + " " + std::to_string(finding.first->head);
}

std::string describe_region(const Case& c, const std::string& output,
                            const diagnose::Unwritten& region) {
  const Row axes = axis_names(c, output);
  const Row ranges = diagnose::extent(region.elements, c.output_shapes().at(output));
  Row parts;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    if (ranges[axis].empty()) continue;
    const bool several = ranges[axis].find_first_of(",-") != std::string::npos;
    parts.push_back(axes[axis] + (several ? "s " : " ") + ranges[axis]);
  }
  return parts.empty() ? "throughout" : "in " + join(parts, "; ");
}

std::string describe_fill(float fill) { return std::isnan(fill) ? "NaN" : format("%g", fill); }

void print_as_json(const Case& c, const Examination& examination) {
  std::vector<Record> outputs;
  std::vector<Record> unwritten;
  for (const Finding& finding : examination.findings) {
    const harness::Verdict& verdict = finding.verdict;
    Record& record = outputs.emplace_back(Record{{"output", verdict.output},
                                                 {"error", verdict.error},
                                                 {"bound", verdict.bound},
                                                 {"ok", verdict.ok()}});
    if (finding.first) {
      const Row axes = axis_names(c, verdict.output);
      const bool has_rows = axes[0] != "head";
      if (has_rows) record.emplace_back("first_" + axes[0], finding.first->row);
      record.emplace_back("first_" + axes[has_rows ? 1 : 0], finding.first->head);
    }
    for (const diagnose::Unwritten& region : finding.unwritten) {
      unwritten.push_back({{"output", verdict.output},
                           {"fill", describe_fill(region.fill)},
                           {"elements", static_cast<std::int64_t>(region.elements.size())},
                           {"where", describe_region(c, verdict.output, region)}});
    }
  }
  Record fields = {{"ok", examination.ok()}, {"diagnosis", std::nullopt}};
  if (examination.diagnosis) {
    fields.back().second = examination.diagnosis->name;
    fields.emplace_back("detail", examination.diagnosis->detail);
  }
  print_json(fields, {{"outputs", outputs}, {"unwritten", unwritten}});
}

void print_as_text(const Case& c, const Examination& examination) {
  std::vector<Row> rows = {{"output", "error", "bound", "", "first off at"}};
  double worst = 0;
  std::string unwritten;
  for (const Finding& finding : examination.findings) {
    const harness::Verdict& verdict = finding.verdict;
    worst = std::max(worst, verdict.error);
    rows.push_back({verdict.output, format("%.1e", verdict.error), describe_bound(verdict.bound),
                    verdict.ok() ? "ok" : "FAILED", describe_first(c, finding)});
    for (const diagnose::Unwritten& region : finding.unwritten) {
      unwritten +=
          format("\n%s looks never written %s: %zu elements hold %s.", verdict.output.c_str(),
                 describe_region(c, verdict.output, region).c_str(), region.elements.size(),
                 describe_fill(region.fill).c_str());
    }
  }
  if (examination.ok()) rows.front().pop_back();
  print_table("lrrll", rows);
  if (!unwritten.empty()) std::puts(unwritten.c_str());

  if (const auto& diagnosis = examination.diagnosis) {
    std::printf("\nDiagnosis: %s\n  %s\n  This reproduces their numbers to %.1e.\n",
                diagnosis->name.c_str(), diagnosis->detail.c_str(), diagnosis->error);
  } else if (!examination.ok() && unwritten.empty()) {
    std::puts("\nNo known mistake reproduces these numbers.");
    if (worst <= harness::base_bound(GDN_DEVICE_CPU, GDN_PRECISION_FAST) && !c.tolerance) {
      std::puts("If the kernel multiplies in 16 bits, check it with --precision fast.");
    }
  }
}

}  // namespace

ExitStatus check_against(const Arguments& arguments) {
  if (arguments.cases.size() != 1) {
    throw harness::BadInput(format(
        "--against: found %zu cases, expected the one that THEIRS is for", arguments.cases.size()));
  }
  const Target target(arguments);
  Case c = harness::read_case(arguments.cases.front(), target.options);
  harness::Result theirs;
  theirs.precision = static_cast<gdn_precision>(c.config().precision);
  apply_tolerance(arguments, c, theirs);
  std::vector<std::string> swapped;
  theirs.outputs = harness::read_outputs(arguments.against, c, &swapped);
  // Judge the bytes as they were stored: that is what a reader of the case's layout would get.
  for (const std::string& name : swapped) {
    harness::Tensor& states = theirs.outputs.at(name);
    states = states.transposed().reshaped(states.shape());
  }

  const Examination examination = diagnose::examine(c, theirs);
  (arguments.json ? print_as_json : print_as_text)(c, examination);
  if (!arguments.json && !swapped.empty() && !examination.diagnosis) {
    std::printf("The last two axes of %s are swapped.\n", join(swapped, " and ").c_str());
  }
  for (const auto& [name, shape] : c.output_shapes()) {
    if (arguments.json || theirs.outputs.count(name) != 0) continue;
    std::printf("Not compared: THEIRS has no tensor named %s.\n", name.c_str());
  }
  if (const Row stray = harness::stray_gradients(arguments.against, c); !stray.empty()) {
    std::fprintf(stderr, "Not compared: %s, since the case has no %s.\n", join(stray).c_str(),
                 c.has_gradients() ? "such input" : "d_o or d_final_state");
  }
  return examination.ok() ? kFine : kCheckFailed;
}

}  // namespace cli
