// The fixture for tests of the gdnkit command.
#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "shell.hpp"

namespace testing_cli {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

constexpr const char* kSmallBench = " --set key_heads=1 --set value_heads=2 --seconds 0";

class Command : public testing::Test, protected Shell {
 protected:
  [[nodiscard]] Json json(const std::string& arguments, int status = 0) const {
    const Outcome outcome = gdnkit(arguments + " --json");
    EXPECT_EQ(outcome.status, status) << outcome;
    return Json::parse(outcome.out);
  }

  [[nodiscard]] harness::TensorFile run(const std::string& arguments,
                                        const std::string& before = "") const {
    const Outcome outcome = gdnkit("run -o out " + arguments, before);
    EXPECT_EQ(outcome.status, 0) << outcome;
    return load("out");
  }

  // Neither a new file nor a change to an old one may come of it.
  void expect_refusal(const std::string& arguments, const std::string& cause,
                      const std::string& before = "") const {
    write("old", "precious");
    const Names present = files();
    for (const char* output : {" -o new", " -o old"}) {
      const Outcome outcome = gdnkit("run " + arguments + output, before);
      EXPECT_TRUE(outcome.refuses(cause)) << cause << "\n" << outcome;
    }
    EXPECT_EQ(files(), present);
    EXPECT_EQ(read("old"), "precious");
  }

  static Names available(gdn_device device) {
    Names names;
    for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
      if (kernel.available != 0 && kernel.device == device) names.emplace_back(kernel.name);
    }
    return names;
  }

  static Names column(const Json& records, const char* key) {
    Names values;
    for (const Json& record : records) values.push_back(record.at(key));
    return values;
  }
};

}  // namespace testing_cli
