#pragma once

#ifndef _WIN32
#include <pthread.h>

#include <csignal>
#include <initializer_list>
#endif

namespace gdn {

// A thread that is started while this lives gets no signals, which are for the program's own.
class SignalsBlocked {
 public:
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

#ifdef _WIN32
  SignalsBlocked() = default;
#else
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    // These report a thread's own faults, and blocking them would bypass a crash handler.
    for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &callers_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &callers_, nullptr); }

 private:
  sigset_t callers_;
#endif
};

}  // namespace gdn
