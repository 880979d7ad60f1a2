// Slots for more states than the caches hold, shared by every workload and by the memory limit.
#pragma once

#include "bench/jobs.hpp"
#include "bench/machine.hpp"

namespace bench {

// Moves some views of a call from one run of slots to the next.
struct Rotation {
  struct Moving {
    gdn_view* view;
    std::byte* first;
    size_t step;
  };
  std::vector<Moving> views;
  int64_t positions = 1;

  void turn_to(int64_t index) const {
    for (const Moving& each : views) each.view->data = each.first + index % positions * each.step;
  }
};

class Pool {
 public:
  Pool(const Request& request, const std::vector<Job>& jobs);

  // One pass in place on a CPU, and a copy of one half over the other on a GPU. Either leaves the
  // first slots out of the cache. Returns the bytes read and written.
  double sweep(int threads, Cache cache = Cache::kFirstLevel) const;

  // Points the states, snapshots and histories of the runner's call into the pool.
  [[nodiscard]] Rotation take_over(const harness::Runner& runner);

  [[nodiscard]] size_t bytes() const { return slots_ * slot_bytes_; }

 private:
  harness::Memory filled(size_t slot_bytes) const;

  gdn_device kind_;
  harness::Device& device_;
  size_t slot_bytes_;
  size_t slots_;
  harness::Memory states_;
  std::vector<harness::Memory> histories_;
};

}  // namespace bench
