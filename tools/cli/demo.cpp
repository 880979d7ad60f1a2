// One layer through the life of a request. The kernels and the reference each carry their own
// states from step to step, so the errors shown are those of the whole request so far.
#include <cstdio>

#include "bench/timing.hpp"
#include "bench/workloads.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"
#include "cli/verdicts.hpp"
#include "harness/runner/compact_pool.hpp"

namespace cli {
namespace {

using harness::Case;
using harness::Tensor;
using harness::Tensors;
using std::int64_t;

constexpr int64_t kDrafts = 16;
constexpr harness::CompactFormat kCompact = {GDN_STORAGE_INT16, 8};
constexpr int kCompactTokens = kCompact.deferred + 2;  // past a rewrite of the state
constexpr const char* kTokenInputs[] = {"q", "k", "v", "g", "beta", "z"};

// A case, and the same from the reference's own states.
struct Step {
  Case ours, right;

  void set(const std::string& input, const harness::Indices& values) {
    ours.inputs[input] = right.inputs[input] = Tensor::of_indices(values);
  }
};

struct Outcome {
  harness::Result ours;
  Tensors right;
};

class Request {
 public:
  Request(harness::Recipe recipe, int64_t tokens, harness::Settings settings)
      : settings_(std::move(settings)) {
    recipe.lengths = {tokens};
    recipe.initial_state = false;
    text_ = harness::generate(recipe);
    text_.inputs.erase("cu_seqlens");
    settings_.placement.projection = harness::Projection::kFused;
  }

  // The next tokens, from a zero state.
  Step take(int64_t count) {
    Case c = text_;
    for (const char* input : kTokenInputs) {
      c.inputs[input] = text_[input].rows(taken_, count);
    }
    taken_ += count;
    return {c, c};
  }

  Step take(int64_t count, const Outcome& from, const char* state = "final_state",
            const char* history = "final_history") {
    Step step = take(count);
    step.ours.inputs["initial_state"] = from.ours[state];
    step.ours.inputs["initial_history"] = from.ours[history];
    step.right.inputs["initial_state"] = from.right.at(state);
    step.right.inputs["initial_history"] = from.right.at(history);
    return step;
  }

  Outcome run(const Step& step, const std::string& title) {
    const harness::Runner runner(step.ours, settings_);
    Outcome outcome = outcome_of(runner, step);
    report(title, step, runner, &gdnkit::Plan::run, outcome.ours, outcome.right,
           step.ours.sizes().tokens);
    return outcome;
  }

  Outcome verify_and_commit(const Step& step, int64_t accepted) {
    const harness::Runner runner(step.ours, settings_);
    Outcome outcome = outcome_of(runner, step);
    Tensors states = outcome.right;
    const Tensors drafts = {*states.find("o")};
    states.erase("o");
    report(format("verify a tree of %d drafts", int{kDrafts}), step, runner, &gdnkit::Plan::verify,
           outcome.ours, drafts, kDrafts);
    outcome.ours.kernels = {
        runner.plan().kernel_for_operation(GDN_OPERATION_COMMIT, kDrafts, true).name};
    report("commit a path of " + std::to_string(accepted), step, runner, &gdnkit::Plan::commit,
           outcome.ours, states, accepted);
    return outcome;
  }

  // Token by token, after moving the state into a compact slot.
  void decode_compact(Step step) {
    const gdnkit::Config config = harness::configure(step.ours, settings_);
    if (config.precision == GDN_PRECISION_REPRODUCIBLE) return;
    const harness::CompactPool pool(config, kCompact, 1);
    pool.write({0}, step.ours["initial_state"]);
    Case token = step.ours;
    for (const char* input : kTokenInputs) token.inputs[input] = step.ours[input].rows(0, 1);
    harness::Settings in_place = settings_;
    in_place.placement.pool = true;
    harness::Runner runner(token, in_place);
    runner.call().state_in = runner.call().state_out = pool.view();

    harness::Result result;
    Tensor o;
    for (int64_t t = 0; t < kCompactTokens; ++t) {
      for (const char* input : kTokenInputs) runner.upload(input, step.ours[input].rows(t, 1));
      runner.launch();
      result = runner.result();
      o.append(result["o"]);
    }
    result.outputs["o"] = o;
    result.outputs["final_state"] = pool.read({0});
    step.ours.tolerance = 1e-3;
    const double share =
        static_cast<double>(pool.view().bytes) / static_cast<double>(result["final_state"].bytes());
    report(format("decode in an int16 slot, %.0f%% the size", 100 * share), step, runner,
           &gdnkit::Plan::run, result, harness::reference(step.right), 1, kCompact.deferred + 1);
  }

  [[nodiscard]] ExitStatus conclude() const {
    print_table("llrrrl", rows_);
    std::puts(ok_ ? "\nEvery step agrees with the fp64 reference."
                  : "\nA step FAILED against the fp64 reference.");
    return ok_ ? kFine : kCheckFailed;
  }

 private:
  using Entry = void (gdnkit::Plan::*)(const gdn_call&, const gdn_context&) const;

  static Outcome outcome_of(const harness::Runner& runner, const Step& step) {
    runner.launch();
    return {runner.result(), harness::reference(step.right)};
  }

  void report(const std::string& title, const Step& step, const harness::Runner& runner,
              Entry entry, const harness::Result& result, const Tensors& right, int64_t tokens,
              int64_t cycle = 1) {
    bench::Trial trial;
    trial.cycle = cycle;
    trial.call = [&](int64_t) { (runner.plan().*entry)(runner.call(), runner.context()); };
    trial.wait = [&] { runner.device().synchronize(); };
    const double seconds = bench::best_times({trial}, 0.1).front();
    const harness::Verdict worst = worst_of(harness::judge(step.ours, result, right));
    ok_ = ok_ && worst.ok();
    rows_.push_back({title, join(result.kernels), format("%.0f", seconds * 1e6),
                     format("%.0f", static_cast<double>(tokens) / seconds),
                     format("%.1e", worst.error), worst.ok() ? "ok" : "FAILED: " + worst.output});
  }

  harness::Settings settings_;
  Case text_;  // the weights and every token
  int64_t taken_ = 0;
  std::vector<Row> rows_ = {{"step", "kernel", "us", "tokens/s", "error"}};
  bool ok_ = true;
};

}  // namespace

ExitStatus demo(const Arguments& arguments) {
  const Target target(arguments);
  const bool emulated = target.device == GDN_DEVICE_EMULATOR;
  const harness::Model model =
      emulated ? bench::one_group_of(harness::models().front()) : harness::models().front();
  const int prompt = emulated ? 32 : 512;
  const int shared = prompt * 3 / 4;
  std::printf("One layer (convolution, recurrence, gated norm) of %s, with seeded weights\n\n",
              bench::describe(model).c_str());
  std::fflush(stdout);
  Request request(model.layer_recipe(), 2 * prompt + kDrafts + kCompactTokens, target.settings());

  Step prefill = request.take(prompt);
  prefill.set("snapshot_at", {shared - 1});
  const Outcome prefilled =
      request.run(prefill, format("prefill %d tokens, checkpoint at %d", prompt, shared));

  harness::Random random(1);
  const harness::Indices parents =
      harness::random_parents(harness::Tree::kBestFirst, kDrafts, random);
  Step drafts = request.take(kDrafts, prefilled);
  drafts.set("parent_ids", parents);
  drafts.set("last_accepted", {kDrafts - 1});
  const Outcome committed =
      request.verify_and_commit(drafts, std::ssize(harness::path_to(parents, kDrafts - 1)));

  const Outcome decoded = request.run(request.take(1, committed), "decode a token");
  request.decode_compact(request.take(kCompactTokens, decoded));
  request.run(request.take(prompt - shared, prefilled, "snapshots", "history_snapshots"),
              format("prefill %d others from the checkpoint", prompt - shared));
  return request.conclude();
}

}  // namespace cli
