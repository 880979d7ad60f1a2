// A team of gdnkit's own, for builds without OpenMP. The process has one, started by the first call
// that needs it. A call that finds it busy runs on its caller's thread alone.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <new>
#include <thread>
#include <vector>

#include "api/threads/signals.hpp"
#include "api/threads/team.hpp"

#if defined(_WIN32)
#include <windows.h>
#elif defined(__linux__)
#include <sched.h>
#include <unistd.h>
#endif

namespace gdn {
namespace {

// Waking a thread can take as long as a decode, so a worker stays awake this long for the next one.
constexpr std::chrono::microseconds kPatience(200);

#ifdef __linux__
// Those of the main thread stand for the process's, since a caller may have pinned its own.
bool find_processors(cpu_set_t& allowed) {
  return sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0;
}
#endif

int usable_processors() {
#ifdef __linux__
  if (cpu_set_t allowed; find_processors(allowed)) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

void leave_the_callers_processor() {
#ifdef __linux__
  if (cpu_set_t allowed; find_processors(allowed)) sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

// Shares go to whichever thread claims them first, so none waits for a worker that is slow to wake,
// could not be started, or has stopped.
class Team {
 public:
  bool try_run(int threads, int shares, gdn_task task, void* task_data) {
    if (taken_.exchange(true)) return false;
    const int helpers = std::min({threads, shares, largest_}) - 1;
    hire(helpers);
    task_ = task;
    task_data_ = task_data;
    unfinished_ = shares;
    unclaimed_ = shares;
    wake(helpers);
    run_unclaimed();
    while (unfinished_ != 0) std::this_thread::yield();
    taken_ = false;
    return true;
  }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
      wanted_.notify_all();
    }
    for (std::thread& worker : workers_) worker.join();
  }

 private:
  void hire(int helpers) try {
    if (std::ssize(workers_) >= helpers) return;
    [[maybe_unused]] const SignalsBlocked quiet;
    const std::lock_guard lock(mutex_);
    while (!stopping_ && std::ssize(workers_) < helpers) workers_.emplace_back([this] { serve(); });
  } catch (const std::exception&) {
    largest_ = static_cast<int>(workers_.size()) + 1;
  }

  void wake(int helpers) {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    for (int each = 0; each < helpers; ++each) wanted_.notify_one();
  }

  // A claimed share keeps its call from ending, so the task is read only after the claim.
  void run_unclaimed() {
    for (int left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      task_(task_data_, left - 1);
      --unfinished_;
      left = unclaimed_;
    }
  }

  void serve() {
    using Clock = std::chrono::steady_clock;
    const auto is_wanted = [this] { return unclaimed_ > 0 || stopping_; };
    leave_the_callers_processor();
    while (!stopping_) {
      run_unclaimed();
      const Clock::time_point until = Clock::now() + kPatience;
      while (!is_wanted() && Clock::now() < until) std::this_thread::yield();
      if (is_wanted()) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!is_wanted()) wanted_.wait(lock);  // one that wakes too late stays for the next call
      --sleepers_;
    }
  }

  // These belong to whoever has taken the team.
  int largest_ = std::max(usual_team_size(), usable_processors());
  std::vector<std::thread> workers_;
  gdn_task task_ = nullptr;
  void* task_data_ = nullptr;

  std::atomic<bool> taken_ = false, stopping_ = false;
  std::atomic<int> unclaimed_ = 0, unfinished_ = 0, sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wanted_;
};

// Never destroyed, since other threads may still make calls as the process exits.
alignas(Team) std::byte storage[sizeof(Team)];

Team* start_team() {
  static Team* const team = new (storage) Team;
#ifdef _WIN32
  // A DLL cannot wait for its threads while it is being unloaded, so it stays.
  HMODULE self = nullptr;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<const char*>(storage), &self);
#else
  // A child has none of the workers, and the lock may be held by one of them.
  pthread_atfork(nullptr, nullptr, [] { new (storage) Team; });
  std::atexit([] { team->stop(); });  // also run by dlclose, which takes away the workers' code
#endif
  return team;
}

}  // namespace

int usual_team_size() {
  static const int size = [] {
    const char* setting = std::getenv("OMP_NUM_THREADS");
    const long asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
    return asked > 0 ? static_cast<int>(std::min<long>(asked, GDN_MAX_THREADS))
                     : usable_processors();
  }();
  return size;
}

void run_on_team(int threads, int shares, gdn_task task, void* task_data) {
  static Team* const team = start_team();
  if (team->try_run(threads, shares, task, task_data)) return;
  for (int share = 0; share < shares; ++share) task(task_data, share);
}

}  // namespace gdn
