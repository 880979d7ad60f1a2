#include "diagnose/mistakes.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "diagnose/simulate.hpp"
#include "harness/runner/runner.hpp"

namespace diagnose {
namespace {

using harness::Case;
using harness::Indices;
using harness::Tensor;
using harness::Tensors;
using std::int64_t;

std::string to_text(double number, int digits) {
  std::ostringstream text;
  text.precision(digits);
  text << number;
  return text.str();
}

// Where K and V differ, a kernel that has the layout wrong still uses the same bytes.
Tensor misread(const Tensor& states) {
  harness::Shape swapped = states.shape();
  std::swap(swapped[2], swapped[3]);
  return states.reshaped(swapped).transposed();
}

Tensors miswritten(Tensors outputs) {
  for (auto& [name, tensor] : outputs) {
    if (name == "final_state" || name == "snapshots") {
      tensor = tensor.transposed().reshaped(tensor.shape());
    }
  }
  return outputs;
}

class Catalogue {
 public:
  Catalogue(const Case& c, const Tensors& reference)
      : c_(c), reference_(reference), config_(c.config()) {}

  std::vector<Mistake> list() {
    transposed_state();
    snapshot_order();
    other_head_map();
    wrong_scale();
    ignored_inputs();
    late_decay();
    exponentiated_gate();
    misplaced_epsilon();
    return mistakes_;
  }

 private:
  using Edit = std::function<void(Case&)>;

  [[nodiscard]] std::function<Tensors()> edited(const Edit& edit) const {
    return [&c = c_, edit] {
      Case changed = c;
      edit(changed);
      return harness::reference(changed);
    };
  }

  [[nodiscard]] std::function<Tensors()> with_option(const char* name,
                                                     const std::string& value) const {
    return edited([name, value](Case& c) { c.options[name] = value; });
  }

  [[nodiscard]] std::function<Tensors()> slipped(const Slip& slip) const {
    return [&c = c_, slip] { return simulate(c, slip); };
  }

  void add(const std::string& name, const std::string& detail,
           const std::function<Tensors()>& outputs) {
    mistakes_.push_back({name, detail, outputs});
  }

  void transposed_state() {
    const std::string name = "transposed state";
    const std::string other = config_.state_layout == GDN_STATE_LAYOUT_KV ? "[V][K]" : "[K][V]";
    add(name, "it is written as " + other, [&right = reference_] { return miswritten(right); });
    if (!c_.has("initial_state")) return;
    const auto misreading =
        edited([](Case& c) { c.inputs["initial_state"] = misread(c["initial_state"]); });
    add(name, "it is read and written as " + other,
        [misreading] { return miswritten(misreading()); });
    add(name, "it is read as " + other, misreading);
  }

  void snapshot_order() {
    if (c_.sizes().snapshots < 2) return;
    const Indices positions = c_["snapshot_at"].indices();
    const Indices offsets = c_.offsets();
    const Indices given = harness::iota(0, c_.sizes().snapshots);

    std::map<int64_t, Indices> by_sequence;
    for (const int64_t m : given) {
      by_sequence[*std::upper_bound(offsets.begin(), offsets.end(), positions[m])].push_back(m);
    }
    Indices within = given;
    for (const auto& [end, own] : by_sequence) {
      for (size_t i = 0; i < own.size(); ++i) within[own[i]] = own[own.size() - 1 - i];
    }
    Indices falling = given;
    std::stable_sort(falling.begin(), falling.end(),
                     [&](int64_t a, int64_t b) { return positions[a] > positions[b]; });

    const auto reorder = [&](const char* detail, const Indices& order) {
      add("snapshots in reverse order", detail, [&right = reference_, order] {
        Tensors outputs;
        for (const char* name : {"snapshots", "history_snapshots"}) {
          if (right.count(name) != 0) outputs[name] = right.at(name).rows(order);
        }
        return outputs;
      });
    };
    reorder("the last of snapshot_at comes first", {given.rbegin(), given.rend()});
    reorder("within each sequence", within);
    reorder("the latest token comes first", falling);
  }

  void other_head_map() {
    if (config_.key_heads == 1 || config_.key_heads == config_.value_heads) return;
    const bool tiled = config_.head_map == GDN_HEAD_MAP_GROUPED;
    const std::string other = tiled ? "tiled" : "grouped";
    add("head_map=" + other,
        std::string("value head h reads key head ") + (tiled ? "h % Hk" : "h / (Hv / Hk)"),
        with_option("head_map", other));
  }

  void wrong_scale() {
    const auto scaled = [&](double scale, const char* detail) {
      add("scale=" + to_text(scale, 6), detail, with_option("scale", to_text(scale, 17)));
    };
    if (config_.scale != 1) scaled(1, "the factor on q is missing");
    if (!std::isnan(config_.scale)) {
      scaled(1 / std::sqrt(config_.key_dim), "1/sqrt(K) is used, whatever the case says");
    }
    if (config_.key_dim != config_.value_dim) {
      scaled(1 / std::sqrt(config_.value_dim), "the factor on q is 1/sqrt(V)");
    }
  }

  void ignored_inputs() {
    const auto without = [&](const std::vector<std::string>& inputs) {
      return edited([inputs](Case& c) {
        for (const std::string& input : inputs) c.inputs.erase(input);
      });
    };
    const std::string ignored = "initial state ignored";
    if (c_.has("initial_state")) {
      add(ignored, "every sequence starts from zeros", without({"initial_state"}));
    }
    if (c_.has("initial_history")) {
      add(ignored, "and so is the history", without({"initial_state", "initial_history"}));
      add(ignored, "the convolution's part of it, the history", without({"initial_history"}));
    }
    if (c_.has("parent_ids")) {
      add("tree run as a chain", "each token follows the one before it, whatever parent_ids says",
          without({"parent_ids"}));
    }
  }

  void late_decay() {
    if (!c_.has("g")) return;
    const std::string name = "decay applied after the read";
    add(name, "u comes from the state as the last token left it",
        slipped({.decay_at = DecayAt::kAfterRead}));
    add(name, "and after the update", slipped({.decay_at = DecayAt::kAfterUpdate}));
    add(name, "and after the update and the output", slipped({.decay_at = DecayAt::kAfterOutput}));
  }

  void exponentiated_gate() {
    if (!c_.has("g")) return;
    const std::string name = "gate given as exp(g)";
    add(name, "the kernel wants exp(g) and got g, so it multiplies the state by g",
        slipped({.decay = [](double g) { return g; }}));
    add(name, "the kernel wants g and got exp(g), so it multiplies the state by exp(exp(g))",
        slipped({.decay = [](double g) { return std::exp(std::exp(g)); }}));
  }

  void misplaced_epsilon() {
    if (config_.qk_l2norm == 0) return;
    const auto divided_by = [&](const std::string& formula, decltype(Slip::length) length) {
      add("l2norm epsilon misplaced", "x / " + formula + " in place of x / sqrt(sum(x^2) + eps)",
          slipped({.length = length}));
    };
    using std::max;
    using std::sqrt;
    divided_by("(|x| + eps)", [](double sum, double eps, double) { return sqrt(sum) + eps; });
    divided_by("max(|x|, eps)", [](double sum, double eps, double) { return max(sqrt(sum), eps); });
    divided_by("sqrt(max(sum(x^2), eps))",
               [](double sum, double eps, double) { return sqrt(max(sum, eps)); });
    divided_by("sqrt(sum(x^2) + K eps)",
               [](double sum, double eps, double dim) { return sqrt(sum + dim * eps); });
    divided_by("max(|x|, 1e-12)", [](double sum, double, double) { return max(sqrt(sum), 1e-12); });
  }

  const Case& c_;
  const Tensors& reference_;
  gdnkit::Config config_;
  std::vector<Mistake> mistakes_;
};

}  // namespace

std::vector<Mistake> known_mistakes(const Case& c, const Tensors& reference) {
  return Catalogue(c, reference).list();
}

}  // namespace diagnose
