// What a kernel declares to the registry, and how the API layer hands a problem over.
#pragma once

#include <cstdint>
#include <span>

#include "core/problem.hpp"

namespace gdn {

enum class Algorithm : int { kChunked, kRecurrent, kReference };

// A sequence's own length alone picks its algorithm, so its bits never depend on the batch.
struct Dispatch {
  static constexpr int64_t kNever = INT64_MAX;
  int64_t chunked_from = kNever;

  [[nodiscard]] GDN_HOST_DEVICE bool is_chunked(int64_t length) const {
    return length >= chunked_from;
  }
};

// One thread's part of a problem in host memory. Shares never wait for each other.
struct Share {
  int index = 0;
  int count = 1;
  std::byte* scratch = nullptr;  // its own, 64-byte aligned
  // The snapshots that have a slot, as indices into snapshot_at, by rising position.
  std::span<const int64_t> snapshot_order;
};

struct Launch {
  std::byte* workspace = nullptr;  // 256-byte aligned
  void* stream = nullptr;
  int32_t* status_word = nullptr;
};

// The kernels of one instruction set or GPU architecture, which can share a batch.
struct Backend {
  gdn_device device;
  // Null if this machine can run it, else the reason.
  const char* (*why_unavailable)();
  // The length from which the chunked kernel is the faster one.
  int64_t (*chunked_from)(const Options&);
  // For each share on a CPU. It never falls as a limit rises.
  size_t (*scratch_bytes)(const Options&, const gdn_limits&);
  // CPU backends set the first and GPU backends the second, which returns null or an error's text.
  void (*run_share)(const Problem&, Dispatch, const Share&);
  const char* (*launch)(const Problem&, Dispatch, const Launch&);
  // On a GPU it takes the place of scratch_bytes, for the whole call.
  size_t (*launch_bytes)(const Options&, Dispatch, const gdn_limits&) = nullptr;
};

// Every backend has one kernel that is not chunked and supports every plan.
struct Kernel {
  const char* name;
  Algorithm algorithm;
  const Backend* backend;
  // Null if it serves every call of such a plan, else the reason.
  const char* (*why_unsupported)(const Options&);
};

// Each directory of kernels lists its own, best first, and the registry joins the lists.
std::span<const Kernel> cpu_kernels();
std::span<const Kernel> reference_kernels();
std::span<const Kernel> cuda_kernels();
std::span<const Kernel> hip_kernels();
std::span<const Kernel> emulator_kernels();

}  // namespace gdn
