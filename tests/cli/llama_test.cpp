// gdnkit llama, with the shell as the program and a stand-in for the preload library
#include <gtest/gtest.h>
#include <poll.h>
#include <pty.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "shell.hpp"

namespace testing_cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibrary = "/libgdnkit_ggml_preload.so";

class Llama : public testing::Test, protected Shell {
 protected:
  Llama() { install("kit"); }

  void install(const std::string& prefix, const std::string& libdir = "../lib") const {
    const std::string bin = path(prefix + "/bin/");
    fs::create_directories(bin);
    fs::create_directories(bin + libdir);
    fs::copy_file(GDNKIT_COMMAND_FILE, bin + "gdnkit");
    fs::copy_file(GDNKIT_STAND_IN, bin + libdir + kLibrary);
  }

  [[nodiscard]] Outcome llama(const std::string& arguments, const std::string& before = "") const {
    return execute(before + " kit/bin/gdnkit llama " + arguments);
  }
};

// The launcher leads a session on a terminal, and its program names each signal that it gets.
class LlamaOnTerminal : public Llama {
 protected:
  void SetUp() override {
    const std::string command = path("kit/bin/gdnkit");
    const std::string script =
        "for s in INT HUP USR1; do trap \"echo got $s\" $s; done; trap 'echo bye; exit 9' TERM;"
        "echo ready; while [ $((i += 1)) -lt 1000 ]; do sleep 0.01; done";
    launcher_ = forkpty(&terminal_, nullptr, nullptr, nullptr);
    ASSERT_GE(launcher_, 0);
    if (launcher_ == 0) {
      for (const int number : {SIGINT, SIGHUP}) std::signal(number, SIG_DFL);  // as under nohup
      execl(command.c_str(), "gdnkit", "llama", "sh", "-c", script.c_str(), nullptr);
      _exit(127);
    }
    ASSERT_TRUE(shows("ready")) << screen_;
  }

  void TearDown() override {
    if (launcher_ <= 0) return;
    if (waitpid(launcher_, nullptr, WNOHANG) == 0) end_with(SIGKILL);
    close(terminal_);
  }

  bool shows(const std::string& text) {
    pollfd readable = {terminal_, POLLIN, 0};
    char letter = 0;
    while (screen_.find(text) == std::string::npos) {
      if (poll(&readable, 1, 20'000) != 1 || ::read(terminal_, &letter, 1) != 1) return false;
      screen_ += letter;
    }
    return true;
  }

  int end_with(int signal) const {
    kill(launcher_, signal);
    int status = 0;
    waitpid(launcher_, &status, 0);
    return status;
  }

  pid_t launcher_ = -1;
  int terminal_ = -1;
  std::string screen_;
};

TEST_F(Llama, PassesOnArgumentsStreamsAndStatus) {
  const Outcome outcome = llama(
      R"(sh -c 'cat; printf "[%s]" "$@"; echo oops >&2; exit 7' sh -h --help --precision x -- '' )"
      R"('a b' info --version)",
      "echo in |");
  EXPECT_EQ(outcome.out, "in\n[-h][--help][--precision][x][--][][a b][info][--version]");
  EXPECT_EQ(outcome.err, "oops\n");
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(llama("sh -c 'exit 7'", R"(bash -c 'trap "" CHLD; exec "$@"' bash)").status, 7);
}

TEST_F(Llama, DiesOfTheProgramsSignal) {
  EXPECT_EQ(llama("sh -c 'kill -TERM $$'", "exec").status, -1);
  EXPECT_EQ(llama("sh -c 'kill -TERM $$'; echo $?").out, "143\n");
}

TEST_F(Llama, TakesTheProgramAlongWhenKilled) {
  const std::string script = "echo started; kill -KILL $PPID; while kill -0 $PPID; do :; done";
  EXPECT_EQ(llama("sh -c '" + script + "; echo survived' | cat").out, "started\n");
}

TEST_F(Llama, SaysWhenItNeverTookEffect) {
  const Outcome outcome = llama("true", "STAND_IN_IDLE=1");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(outcome.err.starts_with("gdnkit: never took effect")) << outcome;
  EXPECT_EQ(outcome.err.find('\n'), outcome.err.size() - 1);
  EXPECT_EQ(llama("env -u STAND_IN_IDLE true", "STAND_IN_IDLE=1").err, "");
}

TEST_F(Llama, SetsThePrecisionOnlyWhenAsked) {
  const std::string print = " printenv GDNKIT_GGML_PRECISION";
  EXPECT_EQ(llama("--precision fast" + print).out, "fast\n");
  EXPECT_EQ(llama("--precision=precise --" + print, "GDNKIT_GGML_PRECISION=fast").out, "precise\n");
  EXPECT_EQ(llama(print, "GDNKIT_GGML_PRECISION=fast").out, "fast\n");
}

TEST_F(Llama, KeepsOtherPreloads) {
  const Outcome outcome =
      llama("printenv LD_PRELOAD", "ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=libm.so.6");
  EXPECT_EQ(outcome.out, "libm.so.6:" + fs::canonical(path("kit/lib")).string() + kLibrary + "\n");
}

TEST_F(Llama, FindsTheLibraryFromAnyPrefixAndThroughALink) {
  for (const std::string prefix : {"a b", "a:b", "$LIB"}) {
    install(prefix, GDNKIT_BINDIR_TO_LIBDIR);
    const Outcome outcome = execute("ln -sf '" + prefix + "/bin/gdnkit' link && ./link llama true");
    EXPECT_TRUE(outcome.status == 0 && outcome.err.empty()) << prefix << ": " << outcome;
  }
}

TEST_F(Llama, RefusesWhatItCannotRun) {
  EXPECT_TRUE(llama("").refuses("expected a COMMAND"));
  EXPECT_TRUE(llama("--precision").refuses("--precision"));
  EXPECT_TRUE(llama("--precision sloppy true").refuses("sloppy"));
  EXPECT_TRUE(llama("-m model.gguf").refuses("-m"));
  EXPECT_TRUE(llama("./kit").refuses("cannot run './kit': Permission denied"));
  EXPECT_EQ(llama("./absent").err, "gdnkit: cannot run './absent': No such file or directory\n");
  EXPECT_TRUE(llama("--help").prints("COMMAND"));
  fs::remove(path("kit/lib") + kLibrary);
  EXPECT_TRUE(llama("true").refuses(std::string("kit/lib") + kLibrary));
}

TEST_F(LlamaOnTerminal, CtrlCArrivesOnce) {
  // Held back, so that a second SIGINT could not merge with the first.
  kill(launcher_, SIGSTOP);
  waitpid(launcher_, nullptr, WUNTRACED);
  ASSERT_EQ(::write(terminal_, "\x03", 1), 1);
  ASSERT_TRUE(shows("got INT"));
  screen_.clear();
  kill(launcher_, SIGCONT);
  EXPECT_EQ(end_with(SIGTERM), W_EXITCODE(9, 0));
  EXPECT_FALSE(shows("got INT"));
}

TEST_F(LlamaOnTerminal, ForwardsSignalsSentToItAlone) {
  for (const auto& [number, name] :
       {std::pair{SIGINT, "INT"}, {SIGHUP, "HUP"}, {SIGUSR1, "USR1"}}) {
    kill(launcher_, number);
    EXPECT_TRUE(shows(std::string("got ") + name)) << screen_;
  }
  EXPECT_EQ(end_with(SIGTERM), W_EXITCODE(9, 0));
}

}  // namespace
}  // namespace testing_cli
