#include "kernel.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "harness/cases/spelling.hpp"

namespace tests {
namespace {

std::string environment(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::string number(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.9g", value);
  return text;
}

}  // namespace

Kernel::Kernel(const gdn_kernel_info& info)
    : name_(info.name),
      device_(static_cast<gdn_device>(info.device)),
      chunked_(std::string(info.algorithm) == "chunked") {
  const Case smallest = generate({.key_dim = 1, .value_dim = 1});
  only_fast_ = device_ == GDN_DEVICE_CPU && !why_unsupported(smallest, settings(smallest)).empty();
}

bool Kernel::has_backward() const {
  const Case smallest = generate({.key_dim = 1, .value_dim = 1, .gradients = true});
  return why_unsupported(smallest, settings(smallest)).empty();
}

bool Kernel::is_slow() const {
  return device_ == GDN_DEVICE_EMULATOR || name_.starts_with("amx-model") ||
         environment("GDNKIT_TESTS_SMALL", "0") != "0";
}

Random Kernel::random(Where where) const {
  uint64_t seed = std::stoull(environment("GDNKIT_TESTS_SEED", "0"));
  for (const char letter : name_) seed = seed * 131 + letter;
  return Random(seed * 1009 + where.line);
}

gdn_precision Kernel::precision_for(const Case& c) const {
  const auto asked = static_cast<gdn_precision>(c.config().precision);
  return only_fast_ && asked == GDN_PRECISION_PRECISE ? GDN_PRECISION_FAST : asked;
}

Settings Kernel::settings(const Case& c) const {
  Settings settings;
  settings.kernel = name_;
  settings.device = device_;
  settings.precision = precision_for(c);
  return settings;
}

bool Kernel::serves(const Case& c) const {
  const std::string reason = why_unsupported(c, settings(c));
  if (reason.empty()) return true;
  if (!chunked_) throw std::runtime_error("only a chunked kernel may decline a plan: " + reason);
  note_declined_plan(reason);
  return false;
}

bool Kernel::serves(Recipe recipe) const {
  const bool fits =
      recipe.tree == Tree::kNone || std::all_of(recipe.lengths.begin(), recipe.lengths.end(),
                                                [&](int64_t n) { return n <= largest_tree(); });
  recipe.lengths = {0};
  recipe.initial_state = false;
  return serves(generate(recipe)) && fits;
}

int64_t Kernel::largest_tree() const {
  const Case smallest = generate({.key_dim = 1, .value_dim = 1});
  const Settings forced = settings(smallest);
  const gdnkit::Plan plan(configure(smallest, forced));
  int64_t nodes = GDN_MAX_DRAFTS;
  while (!name_.empty() && name_ != plan.kernel_for_operation(GDN_OPERATION_RUN, nodes, true).name)
    --nodes;
  return nodes;
}

std::vector<std::string> Kernel::precisions(Recipe recipe) const {
  if (only_fast_) return {"fast"};
  std::vector<std::string> served;
  for (const char* precision : {"precise", "fast", "reproducible"}) {
    recipe.options["precision"] = precision;
    if (serves(recipe)) served.emplace_back(precision);
  }
  return served;
}

Recipe Kernel::small_recipe(const Indices& lengths, const Options& options) const {
  Recipe recipe;
  recipe.value_heads = 2;
  recipe.lengths = lengths;
  recipe.options = options;
  recipe.seed = random().bits();
  for (const Shape& dims : {Shape{20, 37}, Shape{32, 32}, Shape{64, 64}, Shape{128, 128}}) {
    recipe.key_dim = dims[0];
    recipe.value_dim = dims[1];
    if (serves(recipe)) break;
  }
  return recipe;
}

Runner Kernel::bind(const Case& c, const Placement& placement, int threads) const {
  if (!serves(c)) throw Declined(why_unsupported(c, settings(c)));
  Settings all = settings(c);
  all.placement = placement;
  all.threads = threads;
  Runner runner(c, all);
  if (!name_.empty() && join(runner.kernels()) != name_) {
    throw std::runtime_error("the plan chose " + join(runner.kernels()));
  }
  return runner;
}

Result Kernel::run(const Case& c, const Placement& placement, int threads) const {
  const Note note(describe(c, placement) + " threads=" + std::to_string(threads));
  const Runner runner = bind(c, placement, threads);
  runner.launch();
  return runner.result();
}

Placement Kernel::hostile() const { return hostile_placement(random().bits() + ++placements_); }

Result Kernel::run(const Case& c) const { return run(c, hostile()); }

void Kernel::check(const Case& c, const Placement& placement, int threads, Where where) const {
  const Result result = run(c, placement, threads);
  const Note note(describe(c, placement) + " threads=" + std::to_string(threads));
  expect_within_bounds(c, result, answers(c),
                       c.expected.empty() ? Allowance::kPerToken : Allowance::kNone, where);
}

void Kernel::check(const Case& c, Where where) const { check(c, hostile(), 1, where); }

std::string cases_directory() { return environment("GDNKIT_TESTS_CASES", GDNKIT_CASES_DIRECTORY); }

std::string describe(const Case& c, const Placement& p) {
  std::string text = "lengths" + to_string(c.lengths());
  for (const auto& [name, tensor] : c.inputs) {
    const bool listed = is_index(tensor.dtype()) && tensor.size() <= 40;
    text.append(" ").append(name).append(":").append(dtype_name(tensor.dtype()));
    text += listed ? "=" + to_string(tensor.indices()) : to_string(tensor.shape());
  }
  for (const auto& [name, value] : c.options) text.append(" ").append(name).append("=") += value;
  return text + "\n     placed " + describe(p);
}

Case chain_of(const Case& c, int64_t n, const Indices& tokens) {
  Indices rows = tokens;
  const int64_t start = c.offsets()[n];
  for (int64_t& row : rows) row += start;
  Case chain;
  chain.options = c.options;
  for (const auto& [name, tensor] : c.inputs) {
    if (is_index(tensor.dtype())) continue;
    if (is_per_token(name)) {
      chain.inputs[name] = tensor.rows(rows);
    } else {
      chain.inputs[name] = name.starts_with("initial_") ? tensor.rows(n, 1) : tensor;
    }
  }
  return chain;
}

void continue_from(Case& c, const Tensors& previous) {
  for (const std::string kind : {"state", "history"}) {
    const auto final = previous.find("final_" + kind);
    if (final != previous.end()) c.inputs["initial_" + kind] = final->second;
  }
}

Result run_in_pieces(const Kernel& kernel, const Case& c, const Indices& lengths,
                     const Placement& placement) {
  Result result;
  Tensor o;
  int64_t first = 0;
  for (const int64_t length : lengths) {
    Case piece = chain_of(c, 0, iota(first, length));
    continue_from(piece, result.outputs);
    result = kernel.run(piece, placement);
    o.append(result["o"]);
    first += length;
  }
  result.outputs["o"] = o;
  return result;
}

void expect_within_bounds(const Case& c, const Result& result, const Tensors& expected,
                          Allowance allowance, Where where) {
  const std::vector<Verdict> verdicts = judge(c, result, expected, allowance);
  expect(verdicts.size() == expected.size(), "an output is missing", where);
  for (const Verdict& v : verdicts) {
    expect(v.ok(),
           v.output + ", head " + std::to_string(v.head) + ": error " + number(v.error) +
               ", bound " + number(v.bound),
           where);
  }
}

void expect_same_bits(const Tensor& found, const Tensor& expected, const std::string& what,
                      Where where) {
  if (found.shape() != expected.shape() || found.dtype() != expected.dtype()) {
    return expect(false, what + " has another shape or type", where);
  }
  if (found == expected) return expect(true, "", where);
  const std::byte* first =
      std::mismatch(found.data(), found.data() + found.bytes(), expected.data()).first;
  const auto at = static_cast<int64_t>((first - found.data()) / element_bytes(found.dtype()));
  expect(false,
         what + to_string(found.shape()) + " differs first at element " + std::to_string(at) +
             ": " + number(found.at(at)) + ", expected " + number(expected.at(at)),
         where);
}

void expect_same_bits(const Tensors& found, const Tensors& expected, Where where) {
  for (const auto& [name, tensor] : expected) expect_same_bits(found.at(name), tensor, name, where);
}

void expect_values(const std::vector<float>& found, const std::vector<float>& expected,
                   double relative_error, Where where) {
  expect(found.size() == expected.size(), "the number of values differs", where);
  for (size_t i = 0; i < std::min(found.size(), expected.size()); ++i) {
    if (std::abs(found[i] - expected[i]) <= relative_error * std::abs(expected[i])) continue;
    return expect(false,
                  "value " + std::to_string(i) + " is " + number(found[i]) + ", expected " +
                      number(expected[i]),
                  where);
  }
}

}  // namespace tests
