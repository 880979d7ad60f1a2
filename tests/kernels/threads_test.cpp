// Threads from OpenMP and from the caller, and the floating-point mode of each.
#include <cfenv>
#include <thread>

#include "random_calls.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tests {
namespace {

// Calls that are split in every way: by sequence, by head, and within one head.
std::vector<Case> calls_to_split(const Kernel& kernel) {
  Random random = kernel.random();
  std::vector<Case> cases;
  for (int variant = 0; variant < 6; ++variant) {
    const bool layer = variant % 2 == 1;
    Recipe recipe = kernel.small_recipe(variant < 2 ? Indices{25} : Indices{1, 15, 0, 1, 7});
    recipe.options = layer ? models()[0].layer_recipe().options : random_options(random);
    if (variant < 2) {
      recipe.value_heads = variant + 1;
      recipe.value_dim = 160;
    } else {
      recipe.key_heads = 2;
      recipe.value_heads = 6;
    }
    recipe.per_channel_gate = random.one_in(2);
    recipe.snapshot_at = random_snapshots(recipe.lengths, random);
    if (variant >= 4) {
      recipe.tree = Tree::kBestFirst;
      recipe.last_accepted = random_acceptance(recipe.lengths, random);
    }
    for (const std::string& precision : kernel.precisions(recipe)) {
      recipe.options["precision"] = precision;
      if (precision == "precise" || kernel.is_only_fast() ||
          (precision != "fast" && variant % 3 == 0))
        cases.push_back(generate(recipe));
    }
  }
  return cases;
}

// In place, so that a share that reads what another has already replaced shows.
Placement in_place(const Kernel& kernel) {
  Placement placement = kernel.hostile();
  placement.pool = true;
  placement.slots = slots_in_order;
  return placement;
}

// Expects the bits of one thread from each number of threads, when `launch` runs the call.
void expect_bits_of_one_thread(const Kernel& kernel, const Indices& thread_counts,
                               const std::function<void(const Runner&)>& launch) {
  for (const Case& c : calls_to_split(kernel)) {
    const Result alone = kernel.run(c);
    for (const int64_t threads : thread_counts) {
      const Placement placement = in_place(kernel);
      const Note note(describe(c, placement) + " threads=" + std::to_string(threads));
      const Runner runner = kernel.bind(c, placement, static_cast<int>(threads));
      launch(runner);
      expect_same_bits(runner.result().outputs, alone.outputs);
    }
  }
}

CPU_KERNEL_TEST(same_bits_from_openmp) {
  expect_bits_of_one_thread(kernel, kernel.is_slow() ? Indices{3} : Indices{0, 2, 3, 8},
                            [](const Runner& runner) { runner.launch(); });
}

CPU_KERNEL_TEST(same_bits_from_a_parallel_for) {
  expect_bits_of_one_thread(kernel, {4}, [](const Runner& runner) {
    int calls = 0;
    runner.context().user_data = &calls;
    runner.context().parallel_for = [](void* user, std::int32_t count, gdn_task task, void* data) {
      ++*static_cast<int*>(user);
      std::vector<std::thread> workers(count);
      for (std::int32_t i = 0; i < count; ++i) workers[i] = std::thread(task, data, i);
      for (std::thread& worker : workers) worker.join();
    };
    runner.launch();
    expect(calls > 0, "parallel_for was not used");
  });
}

CPU_KERNEL_TEST(same_bits_from_shares_in_any_order) {
  Random random = kernel.random();
  const Indices counts = kernel.is_slow() ? Indices{5} : Indices{2, 3, 5, 12, 41};
  expect_bits_of_one_thread(kernel, counts, [&](const Runner& runner) {
    const auto each_share = [&](auto operation) {
      for (const int64_t share : random.permutation(runner.context().threads)) {
        runner.context().share = static_cast<std::int32_t>(share);
        (runner.plan().*operation)(runner.call(), runner.context());
      }
    };
    if (runner.call().journal == nullptr) return each_share(&gdnkit::Plan::run);
    each_share(&gdnkit::Plan::verify);
    each_share(&gdnkit::Plan::commit);
  });
}

// The control bits, which include flush-to-zero, and the exception flags.
struct Mode {
  uint64_t control = 0;
  int rounding = 0;
  int flags = 0;

  static Mode current() {
    Mode mode{0, std::fegetround(), std::fetestexcept(FE_ALL_EXCEPT)};
#if defined(__x86_64__)
    mode.control = _mm_getcsr();
#elif defined(__aarch64__)
    asm volatile("mrs %0, fpcr" : "=r"(mode.control));
#endif
    return mode;
  }
  bool operator==(const Mode&) const = default;
};

void flush_denormals() {
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__)
  asm volatile("msr fpcr, %0" : : "r"(Mode::current().control | 1U << 24));
#endif
}

void trap_exceptions() {
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() & ~(_MM_MASK_INVALID | _MM_MASK_OVERFLOW | _MM_MASK_UNDERFLOW));
#endif
}

void (*const kModes[])() = {
    [] {},
    [] { std::fesetround(FE_UPWARD); },
    [] { std::fesetround(FE_DOWNWARD); },
    [] { std::fesetround(FE_TOWARDZERO); },
    [] { std::feraiseexcept(FE_DIVBYZERO); },
    flush_denormals,
    trap_exceptions,
};

// Runs `action` in a mode, and tells whether that mode was still there afterwards.
bool keeps_mode(void (*enter)(), const std::function<void()>& action) {
  struct Restore {
    std::fenv_t saved;
    [[maybe_unused]] uint64_t control = Mode::current().control;
    Restore() : saved() { std::fegetenv(&saved); }
    ~Restore() {
      std::fesetenv(&saved);
#if defined(__x86_64__)
      _mm_setcsr(control);  // MinGW's fesetenv leaves the traps on
#endif
    }
  } const restore;
  std::feclearexcept(FE_ALL_EXCEPT);
  enter();
  const Mode before = Mode::current();
  action();
  return Mode::current() == before;
}

// A layer with drafts, whose small head passes through the denormal numbers.
Case case_with_denormals(const Kernel& kernel) {
  Recipe recipe = kernel.small_recipe({14, 1}, models()[0].layer_recipe().options);
  recipe.last_accepted = {9, 0};
  Case c = generate(recipe);
  for (int64_t t = 0; t < 15; ++t) c.inputs["beta"].set(2 * t, -200);
  Tensor& state = c.inputs["initial_state"];
  for (int64_t i = 0; i < state.row_size() / 2; ++i) state.set(i, state.at(i) * 3e-38F);
  return c;
}

CPU_KERNEL_TEST(the_callers_floating_point_mode_is_kept_and_has_no_effect) {
  const Case c = case_with_denormals(kernel);
  const Result usual = kernel.run(c);
  for (size_t mode = 0; mode < std::size(kModes); ++mode) {
    const Note note("mode " + std::to_string(mode));
    const Runner runner = kernel.bind(c, kernel.hostile(), mode % 2 == 0 ? 1 : 2);
    expect(keeps_mode(kModes[mode], [&] { runner.launch(); }), "the mode or its flags changed");
    expect_same_bits(runner.result().outputs, usual.outputs);
  }
}

CPU_KERNEL_TEST(so_is_the_mode_of_the_callers_workers) {
  const Case c = case_with_denormals(kernel);
  const Runner runner = kernel.bind(c, kernel.hostile(), std::size(kModes));
  runner.context().parallel_for = [](void*, std::int32_t count, gdn_task task, void* data) {
    for (std::int32_t i = 0; i < count; ++i) {
      expect(keeps_mode(kModes[(i + 1) % std::size(kModes)], [&] { task(data, i); }),
             "a worker's mode or its flags changed");
    }
  };
  runner.launch();
  expect_same_bits(runner.result().outputs, kernel.run(c).outputs);
}

}  // namespace
}  // namespace tests
