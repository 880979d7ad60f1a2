// What a kernel declares to the registry, and how the API layer hands a problem over.
#pragma once

#include <cstdint>
#include <span>

#include "core/gpu_tuning.hpp"
#include "core/problem.hpp"

namespace gdn {

enum class Algorithm : int { kChunked, kRecurrent, kReference };

// Sequences of `shortest` to `longest` tokens.
struct Lengths {
  int64_t shortest = 0, longest = INT64_MAX;

  [[nodiscard]] GDN_HOST_DEVICE bool holds(int64_t length) const {
    return length >= shortest && length <= longest;
  }
};

constexpr Lengths kNoLengths = {INT64_MAX, 0};

// Columns of a state are independent, so shares may split a head at multiples of this.
constexpr int kColumnBlock = 32;

// One thread's part of a problem in host memory. Shares never wait for each other.
struct Share {
  int index = 0;
  int count = 1;
  std::byte* scratch = nullptr;  // its own, 64-byte aligned
  // The snapshots that have a slot, as indices into snapshot_at, by rising position.
  std::span<const int64_t> snapshot_order;
};

struct Launch {
  const GpuTuning& tuning;
  std::byte* workspace = nullptr;  // 256-byte aligned
  void* stream = nullptr;
  int32_t* status_word = nullptr;
};

// One instruction set or GPU architecture.
struct Backend {
  gdn_device device;
  // Null if this machine can run it, else the reason.
  const char* (*why_unavailable)();
  // A GPU's kernels share the launches of a call, so they are started together. The chunked one
  // takes `chunked` and the recurrent one the rest. `launch` returns null or an error's text.
  size_t (*launch_bytes)(const Options&, const GpuTuning&, Lengths chunked,
                         const gdn_limits&) = nullptr;
  const char* (*launch)(const Problem&, Lengths chunked, const Launch&) = nullptr;
  // For an extension such as a matrix unit: the backend that serves what its own kernels do not.
  const Backend* base = nullptr;
  // Null, or why on this machine it is taken only by name.
  const char* (*why_slow)() = nullptr;
};

// A CPU's kernels run one after the other, each on the sequences of its own lengths.
struct CpuCode {
  size_t (*scratch_bytes)(const Options&, bool drafts);  // for each share
  void (*run_share)(const Problem&, Lengths, const Share&);
};

// One thread's part of one round of a backward pass.
struct BackwardShare {
  int index = 0;
  int count = 1;
  int round = 0;
  // A round starts when all shares have finished the one before, unless each is on its own. Then it
  // must keep to key heads that no other share touches.
  bool on_its_own = false;
  std::byte* memory = nullptr;  // of all shares, 64-byte aligned
};

struct BackwardCode {
  // For all shares, of which there are limits.threads. Too large a size is not exact.
  double (*bytes)(const Options&, const gdn_limits&);
  int rounds;
  void (*run_share)(const Problem&, const BackwardShare&);
};

struct Kernel {
  const char* name;
  Algorithm algorithm;
  const Backend* backend;
  OperationSet operations;
  const CpuCode* cpu_code = nullptr;
  // Null if it serves such a plan, else the reason. Without this function it serves every plan.
  const char* (*why_unsupported)(const Options&) = nullptr;
  // The length from which it beats the kernels after it. Without this function, 0.
  int64_t (*faster_from)(const Options&, const GpuTuning&) = nullptr;
  int64_t largest_tree = INT64_MAX;
  // With kBackward among its operations. It serves every plan and length.
  const BackwardCode* backward = nullptr;
};

// Each directory of kernels lists its own, best first, and the registry joins the lists.
std::span<const Kernel> cpu_kernels();
std::span<const Kernel> reference_kernels();
std::span<const Kernel> cpu_model_kernels();
std::span<const Kernel> cuda_kernels();
std::span<const Kernel> hip_kernels();
std::span<const Kernel> emulator_kernels();

}  // namespace gdn
