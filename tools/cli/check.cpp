#include <cstdio>

#include "cli/builtin_cases.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"
#include "cli/verdicts.hpp"
#include "harness/cases/case_file.hpp"

namespace cli {
namespace {

using harness::Case;

// The emulator would take many minutes over a real model's layer.
bool too_large_to_emulate(const Case& c) {
  const harness::Sizes n = c.sizes();
  return n.tokens * n.value_heads * n.key_dim * n.value_dim > (1 << 24);
}

class Checker {
 public:
  explicit Checker(const Arguments& arguments) : arguments_(arguments), target_(arguments) {}

  [[nodiscard]] const harness::Options& options() const { return target_.options; }

  void check(const std::string& name, Case c) {
    const harness::Tensors answers = harness::answers(c);
    std::vector<Row> rows = {{name, "error", "bound"}};
    for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
      if (!is_wanted(kernel)) continue;
      const std::string label = std::string("  ") + kernel.name;
      harness::Settings settings = target_.settings();
      settings.kernel = kernel.name;
      settings.placement.guarded = true;
      refusal_ = kernel.device == GDN_DEVICE_EMULATOR && !target_.device && too_large_to_emulate(c)
                     ? "too large to emulate without --device emulator"
                     : harness::why_unsupported(c, settings);
      if (!refusal_.empty()) {
        skipped_.push_back({{"case", name}, {"kernel", kernel.name}, {"reason", refusal_}});
        rows.push_back({label, "", "", "skipped: " + refusal_});
        continue;
      }
      harness::Result result = harness::compute(c, settings);
      apply_tolerance(arguments_, c, result);
      const harness::Verdict worst = worst_of(harness::judge(c, result, answers));
      if (!worst.ok()) ++failures_;
      results_.push_back({{"case", name},
                          {"kernel", kernel.name},
                          {"ok", worst.ok()},
                          {"output", worst.output},
                          {"head", worst.head},
                          {"error", worst.error},
                          {"bound", worst.bound}});
      const std::string where = worst.output + ", head " + std::to_string(worst.head);
      rows.push_back({label, format("%.1e", worst.error), describe_bound(worst.bound),
                      worst.ok() ? "ok" : "FAILED: " + where});
    }
    if (arguments_.json) return;
    print_table("lrrl", rows);
    std::fflush(stdout);
  }

  [[nodiscard]] ExitStatus conclude() const {
    if (results_.empty()) throw harness::BadInput("nothing was checked: " + refusal_);
    if (arguments_.json) {
      print_json({{"ok", failures_ == 0}}, {{"results", results_}, {"skipped", skipped_}});
    } else if (failures_ == 0) {
      std::printf("\nAll %zu checks passed.\n", results_.size());
    } else {
      std::printf("\n%d of %zu checks FAILED.\n", failures_, results_.size());
    }
    return failures_ == 0 ? kFine : kCheckFailed;
  }

 private:
  [[nodiscard]] bool is_wanted(const gdnkit::KernelInfo& kernel) const {
    const std::vector<std::string>& named = target_.kernels;
    if (!named.empty()) return std::find(named.begin(), named.end(), kernel.name) != named.end();
    return kernel.available != 0 && (!target_.device || kernel.device == *target_.device);
  }

  const Arguments& arguments_;
  Target target_;
  std::vector<Record> results_;
  std::vector<Record> skipped_;
  std::string refusal_;  // the latest
  int failures_ = 0;
};

}  // namespace

ExitStatus check(const Arguments& arguments) {
  Checker checker(arguments);
  for (const std::string& path : arguments.cases) {
    checker.check(path, harness::read_case(path, checker.options()));
  }
  if (arguments.cases.empty()) {
    for (auto& [name, recipe] : builtin_cases()) {
      for (const auto& [option, value] : checker.options()) recipe.options[option] = value;
      checker.check(name, harness::generate(recipe));
    }
  }
  return checker.conclude();
}

}  // namespace cli
