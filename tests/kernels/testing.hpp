// Registration and expectations. They report to GoogleTest, which main.cpp alone includes: its
// headers would triple the time to compile and lint every other file.
#pragma once

#include <functional>
#include <string>

namespace tests {

class Kernel;

enum class Devices { kAll, kCpu, kGpu, kWithBackward };

bool add_test(const char* name, void (*body)(const Kernel&), Devices devices) noexcept;
bool add_test(const char* suite, const char* name, void (*body)()) noexcept;

#define KERNEL_TEST_ON(devices, name)                                                 \
  void name(const ::tests::Kernel& kernel);                                           \
  [[maybe_unused]] const bool name##_added = ::tests::add_test(#name, name, devices); \
  void name(const ::tests::Kernel& kernel)

// Runs as <device>/<kernel>.<name> for every available kernel, and for each device's own choice.
#define KERNEL_TEST(name) KERNEL_TEST_ON(::tests::Devices::kAll, name)
#define CPU_KERNEL_TEST(name) KERNEL_TEST_ON(::tests::Devices::kCpu, name)
#define GPU_KERNEL_TEST(name) KERNEL_TEST_ON(::tests::Devices::kGpu, name)
#define BACKWARD_TEST(name) KERNEL_TEST_ON(::tests::Devices::kWithBackward, name)

// Runs once.
#define PLAIN_TEST(suite, name)                                                      \
  void name();                                                                       \
  [[maybe_unused]] const bool name##_added = ::tests::add_test(#suite, #name, name); \
  void name()

// The caller's line, when it is a default argument.
struct Where {
  explicit Where(const char* in = __builtin_FILE(), int at = __builtin_LINE())
      : file(in), line(at) {}
  const char* file;
  int line;
};

// A test that reaches no expectation fails, unless its kernel has declined a plan.
void expect(bool holds, const std::string& otherwise, Where where = Where());
void note_declined_plan(const std::string& reason);

// `action` must throw, with `words` in the message.
void expect_error(const std::function<void()>& action, const std::string& words,
                  Where where = Where());

// While it lives, failures and exceptions are reported with this text.
class Note {
 public:
  explicit Note(std::string text);
  Note(const Note&) = delete;
  Note& operator=(const Note&) = delete;
  ~Note();
};

}  // namespace tests
