// The choice of kernels, on a made-up registry that has more kinds of them than the real one.
#include "api/dispatch.hpp"

#include "kernel.hpp"

namespace tests {
namespace {

constexpr gdn::Backend kMissing = {GDN_DEVICE_CPU, [] { return "not here"; }};
constexpr gdn::Backend kMatrix = {GDN_DEVICE_CPU, []() -> const char* { return nullptr; }};
constexpr gdn::Backend kVector = kMatrix;

const char* only_fast(const gdn::Options& options) {
  return options.precision == GDN_PRECISION_FAST ? nullptr : "only fast";
}

constexpr gdn::Kernel kMadeUp[] = {
    {"missing", gdn::Algorithm::kChunked, &kMissing, gdn::kRun},
    {"matrix", gdn::Algorithm::kChunked, &kMatrix, gdn::kRun, nullptr, only_fast,
     [](const gdn::Options&, const gdn::GpuTuning&) { return int64_t{16}; }, 32},
    {"chunked", gdn::Algorithm::kChunked, &kVector, gdn::kRun | gdn::kVerify, nullptr, nullptr,
     [](const gdn::Options&, const gdn::GpuTuning&) { return int64_t{2}; }},
    {"recurrent", gdn::Algorithm::kRecurrent, &kVector, gdn::kRun | gdn::kVerify | gdn::kCommit}};

gdn::Route made_up_route(gdn_precision precision, gdn_operation operation, bool trees = false,
                         const gdn::Kernel* forced = nullptr) {
  const gdn::Options options{.precision = precision};
  return {kMadeUp, {options, GDN_DEVICE_CPU, forced, "forced"}, gdn::kOperations[operation], trees};
}

// `expected` has each kernel's first length and name.
void expect_route(const gdn::Route& route, const std::string& expected, Where where = Where()) {
  std::string found;
  for (const gdn::Choice& choice : route.choices()) {
    found += std::to_string(choice.lengths.shortest) + ":" + choice.kernel->name + " ";
  }
  expect(found == expected, "found " + found, where);
}

PLAIN_TEST(dispatch, each_length_takes_the_best_kernel_of_any_backend) {
  expect_route(made_up_route(GDN_PRECISION_FAST, GDN_OPERATION_RUN),
               "0:recurrent 2:chunked 16:matrix ");
  expect_route(made_up_route(GDN_PRECISION_FAST, GDN_OPERATION_RUN, true),
               "0:recurrent 2:chunked 16:matrix 33:chunked ");
}

PLAIN_TEST(dispatch, a_kernel_is_passed_over_for_what_it_does_not_serve) {
  const gdn::Route precise = made_up_route(GDN_PRECISION_PRECISE, GDN_OPERATION_RUN);
  expect_route(precise, "0:recurrent 2:chunked ");
  expect(precise.choice_for(100).reason == std::string("only fast"), "the reason is lost");
  expect_route(made_up_route(GDN_PRECISION_FAST, GDN_OPERATION_VERIFY), "0:recurrent 2:chunked ");
  expect_route(made_up_route(GDN_PRECISION_FAST, GDN_OPERATION_COMMIT), "0:recurrent ");
  expect_route(made_up_route(GDN_PRECISION_FAST, GDN_OPERATION_CONVOLVE), "");
}

PLAIN_TEST(dispatch, a_forced_kernel_takes_all_that_it_serves) {
  const gdn::Kernel* chunked = &kMadeUp[2];
  expect_route(made_up_route(GDN_PRECISION_FAST, GDN_OPERATION_RUN, false, chunked), "0:chunked ");
  expect_route(made_up_route(GDN_PRECISION_FAST, GDN_OPERATION_COMMIT, false, chunked),
               "0:recurrent ");
}

PLAIN_TEST(dispatch, an_extension_says_why_it_is_not_taken_and_leaves_the_rest_to_its_base) {
  static const char *missing, *slow;
  static int asked;
  static constexpr gdn::Backend kExtension = {.device = GDN_DEVICE_CPU,
                                              .why_unavailable = [] { return ++asked, missing; },
                                              .base = &kVector,
                                              .why_slow = [] { return slow; }};
  gdn::Kernel kernels[] = {kMadeUp[1], kMadeUp[2], kMadeUp[3]};
  kernels[0].backend = &kExtension;
  const auto choice = [&](gdn_precision precision, gdn_operation operation, bool forced = false,
                          int64_t length = 100) {
    const gdn::Options options{.precision = precision};
    const gdn::Route route(kernels, {options, GDN_DEVICE_CPU, forced ? kernels : nullptr, "forced"},
                           gdn::kOperations[operation], false);
    return route.choice_for(length).kernel->name +
           (": " + std::string(route.choice_for(length).reason));
  };
  asked = 0;
  missing = "missing";
  slow = "slow";
  expect(choice(GDN_PRECISION_PRECISE, GDN_OPERATION_RUN) == "chunked: only fast", "precise");
  expect(asked == 0, "a plan that cannot use the extension has asked for it");
  expect(choice(GDN_PRECISION_FAST, GDN_OPERATION_RUN) == "chunked: missing", "missing");
  missing = nullptr;
  expect(choice(GDN_PRECISION_FAST, GDN_OPERATION_RUN) == "chunked: slow", "slow");
  expect(choice(GDN_PRECISION_FAST, GDN_OPERATION_RUN, true) == "matrix: forced", "forced");
  expect(choice(GDN_PRECISION_FAST, GDN_OPERATION_COMMIT, true).starts_with("recurrent"), "commit");
  expect(choice(GDN_PRECISION_FAST, GDN_OPERATION_RUN, false, 5)
             .ends_with("for a matrix unit to be faster"),
         "short");
  slow = nullptr;
  expect(choice(GDN_PRECISION_FAST, GDN_OPERATION_RUN).starts_with("matrix"), "available");
}

// The two kernels round differently, so the bits show which one ran.
GPU_KERNEL_TEST(the_kernel_that_is_named_for_a_tree_is_the_one_that_runs) {
  if (!kernel.name().empty()) throw Declined("the library does not choose");
  for (const int64_t nodes : {32, 33}) {
    Recipe recipe = kernel.small_recipe({nodes});
    recipe.tree = Tree::kBestFirst;
    const Case c = generate(recipe);
    const Result chosen = kernel.run(c);
    expect(chosen.kernels[0].ends_with(nodes == 32 ? "chunked" : "recurrent"), chosen.kernels[0]);
    Settings named;
    named.kernel = chosen.kernels[0];
    expect_same_bits(compute(c, named).outputs, chosen.outputs);
  }
}

}  // namespace
}  // namespace tests
