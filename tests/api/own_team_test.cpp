// The team of builds without OpenMP. Every build tests it, since it needs nothing of the library.
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "api/threads/team.hpp"

#ifdef __linux__
#include <dlfcn.h>
#include <sched.h>

#include <csignal>

#include "process.hpp"
#endif

namespace api_test {
namespace {

using namespace std::chrono_literals;

constexpr int kThreads = 5;  // main() sets OMP_NUM_THREADS to it, whatever the machine

template <class Body>
void on_team(int shares, Body body) {
  const gdn_task task = [](void* data, int32_t share) { (*static_cast<Body*>(data))(share); };
  gdn::run_on_team(shares, shares, task, &body);
}

// Whether all the shares ran at the same time. Each calls `then` once they have met.
template <class Body>
bool shares_meet(int shares, Body then) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  std::atomic<int> arrived = 0, met = 0;
  on_team(shares, [&](int /*share*/) {
    ++arrived;
    while (arrived < shares && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
    if (arrived == shares) ++met;
    then();
  });
  return met == shares;
}

bool shares_meet() {
  return shares_meet(kThreads, [] {});
}

bool each_runs_once(int shares) {
  std::vector<int> runs(shares);
  on_team(shares, [&](int share) { ++runs[share]; });
  return runs == std::vector<int>(shares, 1);
}

TEST(OwnTeam, SharesRunAtOnceAlsoAfterTheWorkersHaveSlept) {
  EXPECT_EQ(gdn::usual_team_size(), kThreads);
  for (const auto pause : {0ms, 0ms, 50ms, 1ms}) {
    std::this_thread::sleep_for(pause);
    EXPECT_TRUE(shares_meet());
  }
}

TEST(OwnTeam, EachShareRunsOnceWhoeverElseIsCalling) {
  std::vector<std::thread> callers(3);
  for (std::thread& caller : callers) {
    caller = std::thread([] {
      for (int round = 0; round < 2000; ++round) {
        ASSERT_TRUE(each_runs_once(2 + round % 11));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(OwnTeam, ACallThatFindsItBusyDoesNotWait) {
  EXPECT_TRUE(shares_meet(kThreads, [] { EXPECT_TRUE(each_runs_once(3)); }));
}

#ifdef __linux__

TEST(OwnTeam, AForkedChildAndItsChildGetTeamsOfTheirOwn) {
  ASSERT_TRUE(shares_meet());
  EXPECT_TRUE(holds_in_a_child(
      [] { return shares_meet() && holds_in_a_child([] { return shares_meet(); }); }));
}

cpu_set_t processors_of_this_thread() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return allowed;
}

TEST(OwnTeam, WorkersAreNotPinnedWithTheirFirstCaller) {
  EXPECT_TRUE(holds_in_a_child([] {
    const cpu_set_t all = processors_of_this_thread();
    std::atomic<int> free = 0;
    std::thread([&] {
      cpu_set_t one = {};
      CPU_SET(sched_getcpu(), &one);
      sched_setaffinity(0, sizeof one, &one);
      shares_meet(kThreads, [&] {
        const cpu_set_t own = processors_of_this_thread();
        free += CPU_EQUAL(&own, &all);
      });
    }).join();
    return free >= kThreads - 1;
  }));
}

TEST(OwnTeam, OnlyTheCallerTakesSignals) {
  std::atomic<int> takers = 0;
  ASSERT_TRUE(shares_meet(kThreads, [&] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    if (sigismember(&blocked, SIGINT) == 0) ++takers;
    EXPECT_EQ(sigismember(&blocked, SIGSEGV), 0);
  }));
  EXPECT_EQ(takers, 1);
}

TEST(OwnTeam, UnloadingTheLibraryEndsItsWorkers) {
  const int64_t before = threads_alive();
  void* module = dlopen(GDNKIT_TEAM_MODULE, RTLD_NOW);
  ASSERT_NE(module, nullptr) << dlerror();
  reinterpret_cast<void (*)(int)>(dlsym(module, "use_team"))(kThreads);
  EXPECT_GE(threads_alive(), before + kThreads - 1);
  dlclose(module);
  // A joined thread is still listed for a moment, and a sanitizer may have started one.
  for (int look = 0; look < 3000 && threads_alive() > before + 1; ++look) {
    std::this_thread::sleep_for(10ms);
  }
  EXPECT_LE(threads_alive(), before + 1);
}

#endif

}  // namespace
}  // namespace api_test

int main(int argc, char** argv) {
  static char setting[] = "OMP_NUM_THREADS=5,1";
  putenv(setting);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
