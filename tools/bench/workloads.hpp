// The benchmark's workloads.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/cases/generator.hpp"
#include "harness/runner/compact_pool.hpp"

namespace bench {

using std::int64_t;
using std::size_t;

enum class Phase { kPrefill, kDecode, kDrafts };

struct Workload {
  std::string name;
  Phase phase;
  std::string baseline;  // the workload that its time is compared with, if any
  std::string about;
  // Turns the phase's plain call into this workload.
  void (*adapt)(harness::Recipe&, const harness::Model&) = nullptr;
  void (*edit)(harness::Case&) = nullptr;
  int64_t drafts = 4;  // unless the request gives a length
  gdn_dtype state_dtype = GDN_F32;
  std::optional<harness::CompactFormat> compact = {};
};

const std::vector<Workload>& workloads();
const Workload& find_workload(const std::string& name);  // throws BadInput, listing the names

// "qwen3.5-4b: 16/32 heads of 128 x 128"
std::string describe(const harness::Model& model);

// Its first key head and the value heads that read it: a size that the emulator can run.
harness::Model one_group_of(harness::Model model);

}  // namespace bench
