// Where threads come from, and what a call leaves of the thread that made it.
#include <gtest/gtest.h>
#include <sched.h>

#include <cfenv>
#include <thread>

#include "process.hpp"
#include "rig.hpp"

namespace api_test {
namespace {

template <class Body>
void on_threads(int count, Body body) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
  for (std::thread& thread : threads) thread.join();
}

// Sequences for both algorithms, on heads that are wide enough to be split.
Rig busy_rig(const char* kernel, int threads, bool compact = false) {
  Rig rig(2, 4, 16, 48);
  force(rig.config, kernel);
  rig.context.threads = threads;
  rig.with_sequences({40, 0, 1}).with_pool(6).with_snapshots({17, 40}).with_trees().with_layer(4);
  if (compact) rig.with_compact_pool(GDN_STORAGE_INT16, 8);
  rig.prepare();
  return rig;
}

// A request's life: a verify of trees, its commit, then everything else on chains.
template <class Perform>
std::vector<Bytes> memory_after_all(Rig rig, Perform perform) {
  for (const Operation operation : {gdn_verify, gdn_commit, gdn_convolve, gdn_normalize, gdn_run}) {
    perform(rig, operation);
    if (operation == gdn_commit) rig.call.parent_ids = {};
  }
  return rig.memory();
}

void perform_whole(const Rig& rig, Operation operation) {
  ASSERT_EQ(rig.perform(operation), GDN_OK) << gdn_last_error();
}

gdn_status perform_share(const Rig& rig, Operation operation, int share) {
  gdn_context context = rig.context;
  context.share = share;
  return operation(rig.plan->get(), &rig.call, &context);
}

void expect_same_as_one_thread(int threads, void (*perform)(Rig&, Operation)) {
  for (const char* kernel : cpu_kernel_names()) {
    for (const bool compact : {false, true}) {
      EXPECT_TRUE(memory_after_all(busy_rig(kernel, threads, compact), perform) ==
                  memory_after_all(busy_rig(kernel, 1, compact), perform_whole))
          << kernel << " on " << threads << " threads, compact: " << compact;
    }
  }
}

TEST(Team, AnyThreadCountGivesTheSameBits) {
  for (const int threads : {0, 3}) {
    expect_same_as_one_thread(threads, [](Rig& rig, Operation op) { perform_whole(rig, op); });
  }
}

TEST(Threads, TheCallersParallelForRunsTheShares) {
  expect_same_as_one_thread(3, [](Rig& rig, Operation operation) {
    int tasks = 0;
    rig.context.user_data = &tasks;
    rig.context.parallel_for = [](void* user_data, int32_t count, gdn_task task, void* task_data) {
      *static_cast<int*>(user_data) += count;
      on_threads(count, [&](int index) { task(task_data, index); });
    };
    perform_whole(rig, operation);
    EXPECT_EQ(tasks, 3);
  });
}

TEST(Threads, TheCallersWorkersMayEachTakeAShare) {
  expect_same_as_one_thread(5, [](Rig& rig, Operation operation) {
    on_threads(5, [&](int share) { EXPECT_EQ(perform_share(rig, operation, share), GDN_OK); });
  });
}

TEST(Threads, AShareMayFinishBeforeAnotherStarts) {
  expect_same_as_one_thread(11, [](Rig& rig, Operation operation) {
    for (int share = 10; share >= 0; --share) {
      ASSERT_EQ(perform_share(rig, operation, share), GDN_OK) << gdn_last_error();
    }
  });
}

TEST(Threads, SharesBeyondTheWorkDoNothing) {
  expect_same_as_one_thread(40, [](Rig& rig, Operation operation) {
    on_threads(40, [&](int share) { EXPECT_EQ(perform_share(rig, operation, share), GDN_OK); });
  });
}

// Share 0 records the states that the others are overwriting, which ThreadSanitizer would see.
TEST(Threads, WorkersMayVerifyIntoTheSlotsThatTheyRead) {
  const auto memory_after = [](int threads) {
    Rig rig = busy_rig(nullptr, threads);
    rig.call.snapshot_slots = rig.indices({0, 2});
    on_threads(threads,
               [&](int share) { EXPECT_EQ(perform_share(rig, gdn_verify, share), GDN_OK); });
    return rig.memory();
  };
  EXPECT_TRUE(memory_after(4) == memory_after(1));

  // A group's history must not be overwritten before its other heads have read it.
  Rig rig = busy_rig(nullptr, 8);
  rig.call.snapshot_slots = rig.indices({0, 2});
  for (int share = 7; share >= 0; --share) EXPECT_EQ(perform_share(rig, gdn_verify, share), GDN_OK);
  EXPECT_TRUE(rig.memory() == memory_after(1));
}

TEST(Team, AForkedChildAndItsChildGetResults) {
  const std::vector<Bytes> expected = memory_after_all(busy_rig(nullptr, 2), perform_whole);
  const auto agrees = [&] {
    return memory_after_all(busy_rig(nullptr, 2), perform_whole) == expected;
  };
  EXPECT_TRUE(holds_in_a_child([&] { return agrees() && holds_in_a_child(agrees) && agrees(); }));
}

TEST(Team, NoThreadIsStartedThatHasNothingToDo) {
  EXPECT_TRUE(holds_in_a_child([] {
    perform_whole(busy_rig(nullptr, GDN_MAX_THREADS), gdn_run);
    const auto usual = std::max<int64_t>(std::thread::hardware_concurrency(), 24);  // its shares
    return threads_alive() <= usual + 2;
  }));
}

// A new process reads the environment and its cores anew.
TEST(Team, ByDefaultACallTakesEveryCoreThatItMayUse) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  unsetenv("OMP_NUM_THREADS");
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  const auto exit_with_the_verdict = [&] {
    perform_whole(busy_rig(nullptr, 0), gdn_run);
    std::exit(threads_alive() >= std::min(CPU_COUNT(&allowed), 24) ? 0 : 1);
  };
  EXPECT_EXIT(exit_with_the_verdict(), testing::ExitedWithCode(0), "");
}

TEST(Threads, EveryShareRefusesABadCall) {
  Rig rig = busy_rig(nullptr, 4);
  rig.call.write_slots = rig.indices({0, 1, 0});
  const std::vector<Bytes> before = rig.memory();
  on_threads(4, [&](int share) {
    EXPECT_EQ(perform_share(rig, gdn_run, share), GDN_INVALID_ARGUMENT);
    EXPECT_TRUE(std::string(gdn_last_error()).starts_with("write_slots[2]"));
  });
  EXPECT_TRUE(rig.memory() == before);
}

TEST(Threads, ManyShareOnePlanAndKeepTheirOwnErrors) {
  const gdnkit::Plan plan = *busy_rig(nullptr, 1).plan;
  const std::vector<Bytes> expected = memory_after_all(busy_rig(nullptr, 1), perform_whole);
  on_threads(8, [&](int index) {
    gdnkit::KernelInfo info;
    EXPECT_EQ(gdn_kernel_for(plan.get(), -1 - index, &info), GDN_INVALID_ARGUMENT);
    for (int round = 0; round < 3; ++round) {
      Rig rig = busy_rig(nullptr, 1);
      rig.plan = plan;
      EXPECT_TRUE(memory_after_all(std::move(rig), perform_whole) == expected);
    }
    EXPECT_TRUE(
        std::string(gdn_last_error()).starts_with("length: found " + std::to_string(-1 - index)));
  });
}

TEST(Threads, TheWorkspaceMayHaveAnyAlignment) {
  expect_same_as_one_thread(1, [](Rig& rig, Operation operation) {
    static size_t offset = 0;
    offset = (offset + 37) % 256;
    Bytes workspace(rig.context.workspace_bytes + offset, 0x7F);
    rig.context.workspace = workspace.data() + offset;
    perform_whole(rig, operation);
  });
}

TEST(Threads, TheFloatingPointModeIsNeitherUsedNorChanged) {
  expect_same_as_one_thread(1, [](Rig& rig, Operation operation) {
    std::fesetround(FE_UPWARD);
    std::feclearexcept(FE_ALL_EXCEPT);
    const gdn_status status = rig.perform(operation);
    const int flags = std::fetestexcept(FE_ALL_EXCEPT);
    volatile float tiny = 1e-38F;
    volatile float denormal = tiny / 8;
    volatile float rounded_up = tiny + 1;
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(status, GDN_OK);
    EXPECT_EQ(flags, 0);
    EXPECT_TRUE(denormal > 0 && rounded_up > 1);
  });
}

}  // namespace
}  // namespace api_test
