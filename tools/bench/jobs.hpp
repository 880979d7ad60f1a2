// From what the command line asks for to the list of calls to time.
#pragma once

#include <optional>

#include "bench/workloads.hpp"
#include "harness/runner/runner.hpp"

namespace bench {

// What the command line asks for. Whatever is empty takes the workload's and the device's default.
struct Request {
  std::vector<std::string> workloads;
  std::vector<std::string> kernels = {""};  // "": the library chooses
  std::vector<std::string> tunings = {""};  // "": no override
  std::vector<int64_t> tokens;
  std::optional<int64_t> batch;
  std::optional<bool> cold_states;
  std::optional<gdn_dtype> dtype;
  std::string model;
  harness::Options options;
  gdn_device device = GDN_DEVICE_CPU;
  int threads = 0;
  std::optional<double> seconds;
};

// One workload at one size on one kernel, with one tuning.
struct Job {
  const Workload* workload = nullptr;
  harness::Recipe recipe;
  harness::Settings settings;
  std::string tuning;
  bool cold_states = false;        // each call takes its states from the next slots of a large pool
  bool shown = false;              // else it is timed only as a baseline
  std::optional<size_t> baseline;  // among the jobs
  size_t slot_bytes = 0;           // of a sequence's state
  size_t log_bytes = 0;            // the part of a compact slot that is its log

  [[nodiscard]] bool uses_pool() const { return cold_states || workload->compact; }
  // The calls from one rewriting of a compact slot to the next, and what each appends in between.
  [[nodiscard]] int64_t log_cycle() const;
  [[nodiscard]] int64_t updates() const;
  // What a call reads and writes of one sequence's state, averaged over that cycle.
  [[nodiscard]] double state_traffic() const;

  // With slot lists, cu_seqlens and max_seqlen, all of which a GPU has to check for itself.
  [[nodiscard]] bool as_a_server() const { return settings.placement.max_seqlen; }
  [[nodiscard]] int64_t batch() const { return static_cast<int64_t>(recipe.lengths.size()); }
  [[nodiscard]] int64_t tokens() const { return recipe.lengths.front(); }  // of a sequence
  [[nodiscard]] int64_t token_heads() const { return batch() * tokens() * recipe.value_heads; }
  [[nodiscard]] int64_t state_floats() const {
    return recipe.value_heads * recipe.key_dim * recipe.value_dim;
  }
};

// The model with the sizes among the request's options, or at a size that the emulator can run.
harness::Model model_for(const Request& request);

// Unless the request names its workloads, those that a named kernel cannot serve are left out.
std::vector<Job> jobs_for(const Request& request);

}  // namespace bench
