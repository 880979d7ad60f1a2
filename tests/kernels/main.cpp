// Turns the list of tests and the library's list of kernels into GoogleTest tests.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "kernel.hpp"

namespace tests {
namespace {

struct Entry {
  const char* suite;  // null for a test of every kernel
  const char* name;
  std::function<void(const Kernel&)> body;
  Devices devices;
};

std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

struct Progress {
  int expectations = 0;
  std::string declined;
  std::vector<std::string> notes;
  std::string unwound;  // the notes that an exception has passed
} progress;

class Test : public testing::Test {
 public:
  explicit Test(std::function<void()> body) : body_(std::move(body)) {}

  void TestBody() override {
    progress = {};
    try {
      body_();
    } catch (const Declined& declined) {
      GTEST_SKIP() << declined.what();  // whatever it had checked by then, it did not finish
    } catch (const std::exception& error) {
      FAIL() << "exception: " << error.what() << progress.unwound;
    }
    if (progress.expectations > 0) return;
    ASSERT_NE(progress.declined, "") << "the test checked nothing";
    GTEST_SKIP() << progress.declined;
  }

 private:
  std::function<void()> body_;
};

void register_test(const std::string& suite, const char* name, const std::function<void()>& body) {
  testing::RegisterTest(suite.c_str(), name, nullptr, nullptr, __FILE__, __LINE__,
                        [body]() -> Test* { return new Test(body); });
}

// A hyphen would start the negative part of a filter.
std::string suite_of(const Kernel& kernel) {
  std::string name = kernel.name().empty() ? "automatic" : kernel.name();
  std::replace(name.begin(), name.end(), '-', '_');
  return harness::device_name(kernel.device()) + ("/" + name);
}

void register_kernel(const Kernel& kernel) {
  for (const Entry& entry : entries()) {
    if (entry.suite != nullptr) continue;
    if (entry.devices == Devices::kCpu && kernel.device() != GDN_DEVICE_CPU) continue;
    if (entry.devices == Devices::kGpu && kernel.device() == GDN_DEVICE_CPU) continue;
    if (entry.devices == Devices::kWithBackward && !kernel.has_backward()) continue;
    register_test(suite_of(kernel), entry.name, [&entry, kernel] { entry.body(kernel); });
  }
}

void register_all() {
  for (const Entry& entry : entries()) {
    if (entry.suite == nullptr) continue;
    register_test(entry.suite, entry.name, [&entry] { entry.body(Kernel(GDN_DEVICE_CPU)); });
  }
  std::set<gdn_device> devices;
  for (const gdnkit::KernelInfo& info : gdnkit::kernels()) {
    const Kernel kernel(info);
    if (info.available != 0) {
      register_kernel(kernel);
      devices.insert(kernel.device());
    } else {
      register_test(suite_of(kernel), "is_available", [info] { note_declined_plan(info.reason); });
    }
  }
  for (const gdn_device device : devices) register_kernel(Kernel(device));
}

}  // namespace

bool add_test(const char* name, void (*body)(const Kernel&), Devices devices) noexcept {
  entries().push_back({nullptr, name, body, devices});
  return true;
}

bool add_test(const char* suite, const char* name, void (*body)()) noexcept {
  entries().push_back({suite, name, [body](const Kernel&) { body(); }, Devices::kAll});
  return true;
}

void expect(bool holds, const std::string& otherwise, Where where) {
  ++progress.expectations;
  if (holds) return;
  std::string message = otherwise;
  for (const std::string& note : progress.notes) message.append("\n  in ").append(note);
  ADD_FAILURE_AT(where.file, where.line) << message;
}

void note_declined_plan(const std::string& reason) { progress.declined = reason; }

void expect_error(const std::function<void()>& action, const std::string& words, Where where) {
  std::string message = "(nothing was thrown)";
  try {
    action();
  } catch (const std::runtime_error& error) {
    message = error.what();
    progress.unwound.clear();
  }
  expect(message.find(words) != std::string::npos,
         "expected an error with \"" + words + "\", found: " + message, where);
}

Note::Note(std::string text) { progress.notes.push_back(std::move(text)); }

Note::~Note() {
  if (std::uncaught_exceptions() > 0) progress.unwound += "\n  in " + progress.notes.back();
  progress.notes.pop_back();
}

}  // namespace tests

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
  tests::register_all();
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
