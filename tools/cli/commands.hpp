// The subcommands. Each returns the exit status, and throws on bad input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cli {

enum ExitStatus : int { kFine = 0, kCheckFailed = 1, kBadInput = 2, kDeviceError = 3 };

// The command line as it was typed. Each subcommand reads the fields that it has flags for.
struct Arguments {
  bool json = false;
  std::vector<std::string> kernels;
  std::string device;
  std::string precision;
  std::vector<std::string> assignments;  // OPTION=VALUE
  int threads = 0;

  std::vector<std::string> cases;
  std::string output;
  std::string against;
  std::optional<double> tolerance;

  std::vector<std::string> workloads;
  std::string model;
  std::vector<std::int64_t> tokens;
  std::optional<std::int64_t> batch;
  std::string states;
  std::string dtype;
  std::optional<double> seconds;
  std::vector<std::string> tunings;  // NAME=VALUE,VALUE...

  std::vector<std::string> command;  // a program and its arguments
};

ExitStatus info(const Arguments& arguments);
ExitStatus run(const Arguments& arguments);
ExitStatus check(const Arguments& arguments);
ExitStatus check_against(const Arguments& arguments);
ExitStatus benchmark(const Arguments& arguments);
ExitStatus demo(const Arguments& arguments);
int llama(const Arguments& arguments);  // the status is the program's

// The workloads and models, for --help.
std::string benchmark_choices();

}  // namespace cli
