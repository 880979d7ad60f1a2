#include "cli/child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

namespace cli {
namespace {

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : signals) sigaddset(&set, number);
  return set;
}

// Blocks `awaited` before the child exists, so that none of them is lost.
pid_t start(std::vector<std::string>& command, const sigset_t& awaited) {
  const auto failure = [&](int error) {
    return std::system_error(error, std::generic_category(), "cannot run '" + command[0] + "'");
  };
  std::vector<char*> argv(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();

  sigset_t inherited_mask;
  sigprocmask(SIG_BLOCK, &awaited, &inherited_mask);
  const auto inherited_action = std::signal(SIGCHLD, SIG_DFL);  // if ignored, the status is lost

  int exec_error[2];  // a successful exec closes it with nothing written
  if (pipe2(exec_error, O_CLOEXEC) != 0) throw failure(errno);
  const pid_t child = fork();
  if (child < 0) throw failure(errno);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // which cannot be forwarded
    std::signal(SIGCHLD, inherited_action);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    execvp(argv[0], argv.data());
    const int error = errno;
    _exit(write(exec_error[1], &error, sizeof error) < 0 ? 127 : 0);
  }

  close(exec_error[1]);
  int error = 0;
  const bool failed = read(exec_error[0], &error, sizeof error) > 0;
  close(exec_error[0]);
  if (!failed) return child;
  waitpid(child, nullptr, 0);
  throw failure(error);
}

// A terminal signals the whole foreground group, and llama-cli quits at a second Ctrl-C.
// Only a hangup goes to the session's leader alone.
bool child_got_it_too(const siginfo_t& signal) {
  return signal.si_code == SI_KERNEL && (signal.si_signo != SIGHUP || getsid(0) != getpid());
}

}  // namespace

int run_child(std::vector<std::string> command) {
  const sigset_t awaited = set_of({SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2});
  const pid_t child = start(command, awaited);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal;
    const int number = sigwaitinfo(&awaited, &signal);
    if (number > 0 && number != SIGCHLD && !child_got_it_too(signal)) kill(child, number);
  }
  return status;
}

int end_like_child(int wait_status) {
  if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
  const int number = WTERMSIG(wait_status);
  prctl(PR_SET_DUMPABLE, 0);  // a core of this process would replace the child's
  std::signal(number, SIG_DFL);
  const sigset_t fatal = set_of({number});
  sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
  std::raise(number);
  return 128 + number;  // a container's first process cannot kill itself
}

}  // namespace cli
