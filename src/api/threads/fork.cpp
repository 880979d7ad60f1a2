#include "api/threads/fork.hpp"

#ifndef _WIN32
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include <cstdio>
#include <cstring>

#include "api/threads/signals.hpp"
#endif

namespace gdn {

#ifndef _WIN32
namespace {

// Serves the thread that came through a fork, and ends with it. It uses plain pthreads, since a
// further fork leaves a copy of its lock that must be neither used nor destroyed.
class Deputy {
 public:
  ~Deputy() {
    if (process_ != getpid()) return;
    pthread_mutex_lock(&mutex_);
    process_ = 0;
    pthread_cond_signal(&changed_);
    pthread_mutex_unlock(&mutex_);
    pthread_join(thread_, nullptr);
  }

  bool run(void (*function)(void*), void* data) {
    if (process_ != getpid() && !start()) return false;
    pthread_mutex_lock(&mutex_);
    function_ = function;
    data_ = data;
    pthread_cond_signal(&changed_);
    while (function_ != nullptr) pthread_cond_wait(&changed_, &mutex_);
    pthread_mutex_unlock(&mutex_);
    return true;
  }

 private:
  bool start() {
    pthread_mutex_init(&mutex_, nullptr);
    pthread_cond_init(&changed_, nullptr);
    process_ = getpid();
    const SignalsBlocked quiet;
    if (pthread_create(&thread_, nullptr, serve, this) != 0) process_ = 0;
    return process_ != 0;
  }

  static void* serve(void* data) {
    Deputy& self = *static_cast<Deputy*>(data);
    pthread_mutex_lock(&self.mutex_);
    while (self.process_ != 0) {
      if (self.function_ != nullptr) {
        self.function_(self.data_);
        self.function_ = nullptr;
        pthread_cond_signal(&self.changed_);
      }
      pthread_cond_wait(&self.changed_, &self.mutex_);
    }
    pthread_mutex_unlock(&self.mutex_);
    return nullptr;
  }

  pid_t process_ = 0;  // the one in which its thread runs
  pthread_t thread_;
  pthread_mutex_t mutex_;
  pthread_cond_t changed_;
  void (*function_)(void*) = nullptr;
  void* data_ = nullptr;
};

// For a library that is loaded after the fork. Linux flags a process that has not called exec
// since, and the thread that forked is its first.
bool is_first_thread_of_a_fork() {
#ifdef __linux__
  if (syscall(SYS_gettid) != getpid()) return false;
  char stat[256] = {};
  const int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool has_text = read(file, stat, sizeof stat - 1) > 0;
  close(file);
  constexpr unsigned kForkedWithoutExec = 0x40;
  const char* after_name = has_text ? std::strrchr(stat, ')') : nullptr;
  unsigned flags = 0;
  if (after_name != nullptr) std::sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags);
  return (flags & kForkedWithoutExec) != 0;
#else
  return false;
#endif
}

enum class Origin { kUnknown, kFork, kOther };
thread_local Origin origin = Origin::kUnknown;

// As the library is loaded, since the parent's team may be another library's.
[[maybe_unused]] const int kRegistered =
    pthread_atfork(nullptr, nullptr, [] { origin = Origin::kFork; });

}  // namespace
#endif

bool run_where_teams_work(void (*function)(void*), void* data) {
#ifndef _WIN32
  if (origin == Origin::kUnknown)
    origin = is_first_thread_of_a_fork() ? Origin::kFork : Origin::kOther;
  if (origin == Origin::kFork) {
    thread_local Deputy deputy;
    return deputy.run(function, data);
  }
#endif
  function(data);
  return true;
}

}  // namespace gdn
