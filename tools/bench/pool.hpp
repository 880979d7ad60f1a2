// Slots for more states than the caches hold, shared by every workload and by the memory limit.
#pragma once

#include "bench/jobs.hpp"
#include "bench/machine.hpp"

namespace bench {

// Bytes on the device, which fill the pool by repetition.
struct Pattern {
  harness::Memory memory;
  size_t bytes = 0;
};

// Moves some views of a call from one run of slots to the next.
struct Rotation {
  struct Moving {
    gdn_view* view;
    std::byte* first;
    size_t step;
  };
  std::vector<Moving> views;
  int64_t positions = 1;
  int64_t cycle = 1;  // calls that visit every position, and every point of a log's cycle alike
  Pattern contents;   // unless they are fp32 states
  size_t bytes = 0;   // that the positions cover

  void turn_to(int64_t index) const {
    for (const Moving& each : views) each.view->data = each.first + index % positions * each.step;
  }
};

class Pool {
 public:
  Pool(const Request& request, const std::vector<Job>& jobs);

  // One pass over fp32 states: in place on a CPU, and a copy of one half over the other on a GPU.
  // Returns the bytes read and written.
  double sweep(int threads, Cache cache = Cache::kFirstLevel);

  // Leaves the pool with the rotation's kind of slots, the first ones out of the cache.
  void prepare(const Rotation& rotation, int threads);

  // Points the states, snapshots and histories of the runner's call into the pool.
  [[nodiscard]] Rotation take_over(const Job& job, const harness::Runner& runner);

  [[nodiscard]] size_t bytes() const { return slots_ * slot_bytes_; }

 private:
  [[nodiscard]] Pattern random_states(gdn_dtype dtype) const;
  [[nodiscard]] Pattern compact_states(const Job& job) const;
  void fill(std::byte* memory, size_t bytes, const Pattern& pattern) const;

  gdn_device kind_;
  harness::Device& device_;
  size_t slot_bytes_;  // of an fp32 state
  size_t slots_;
  Pattern floats_;
  harness::Memory states_;
  bool holds_floats_ = false;
  std::vector<harness::Memory> histories_;
};

}  // namespace bench
