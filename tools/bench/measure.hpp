// Times a request's workloads, and the machine's limits between them.
#pragma once

#include "bench/jobs.hpp"

namespace bench {

struct Limits {
  int threads = 0;
  std::optional<double> peak_gflops;  // on a CPU
  double memory_gb_s = 0;             // bytes read plus bytes written
};

struct Measurement {
  Job job;
  Limits limits;
  std::string kernel;
  double us_per_call = 0;
  double us_per_token_head = 0;
  bool memory_bound = false;  // which limit the fraction is of
  double fraction_of_limit = 0;
  std::optional<double> times_baseline;
  std::optional<int64_t> launches;  // by one call, on a GPU or the emulator
  size_t workspace_bytes = 0;
  size_t journal_bytes = 0;
};

struct Report {
  size_t pool_bytes = 0;
  std::vector<Limits> limits;  // by rising thread count
  std::vector<Measurement> measurements;
};

Report measure(const Request& request);

}  // namespace bench
