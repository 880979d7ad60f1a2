#include "api/fork.hpp"

#ifndef _WIN32
#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <new>
#endif

namespace gdn {

#ifndef _WIN32
namespace {

// Serves the one thread that came through the fork. It is never destroyed.
class Deputy {
 public:
  bool run(void (*function)(void*), void* data) {
    if (!started_ && !start()) return false;
    std::unique_lock lock(mutex_);
    function_ = function;
    data_ = data;
    changed_.notify_all();
    changed_.wait(lock, [&] { return function_ == nullptr; });
    return true;
  }

 private:
  // With signals blocked, which are for the program's own threads.
  bool start() {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    pthread_t thread;
    started_ = pthread_create(&thread, nullptr, serve, this) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, nullptr);
    if (started_) pthread_detach(thread);
    return started_;
  }

  static void* serve(void* data) {
    Deputy& self = *static_cast<Deputy*>(data);
    std::unique_lock lock(self.mutex_);
    while (true) {
      self.changed_.wait(lock, [&] { return self.function_ != nullptr; });
      self.function_(self.data_);
      self.function_ = nullptr;
      self.changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  void (*function_)(void*) = nullptr;
  void* data_ = nullptr;
  bool started_ = false;
};

thread_local Deputy* deputy = nullptr;

void after_fork_in_child() {
  alignas(Deputy) static unsigned char storage[sizeof(Deputy)];
  deputy = new (storage) Deputy();
}

// As the library is loaded, since the parent's team may be another library's.
[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, after_fork_in_child);

}  // namespace
#endif

bool run_where_teams_work(void (*function)(void*), void* data) {
#ifndef _WIN32
  if (deputy != nullptr) return deputy->run(function, data);
#endif
  function(data);
  return true;
}

}  // namespace gdn
