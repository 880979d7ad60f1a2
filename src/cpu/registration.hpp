// What the CPU's entries in the registry have in common with that of the AMX model.
#pragma once

#include "cpu/backends.hpp"

namespace gdn::cpu {

extern const Backend kAvx512;

template <const MatrixCode& Code, const MatrixUnit& Unit>
constexpr CpuCode kOnUnit = {
    [](const Options& options, bool drafts) { return Code.scratch_bytes(options, drafts); },
    [](const Problem& problem, Lengths lengths, const Share& share) {
      Code.run_share(&Unit, problem, lengths, share);
    }};

inline const char* why_not_in_bf16(const Options& options) {
  return options.precision == GDN_PRECISION_FAST
             ? nullptr
             : "a matrix unit, if any, takes long sequences only with precision=fast";
}

// A few tokens do not earn the packing of the state.
inline int64_t matrix_unit_from(const Options& /*options*/, const GpuTuning& /*tuning*/) {
  return 8;
}

constexpr Kernel on_matrix_unit(const char* name, const Backend& backend, const CpuCode& code) {
  return {name,  Algorithm::kChunked, &backend,        kRun | kVerify,
          &code, why_not_in_bf16,     matrix_unit_from};
}

}  // namespace gdn::cpu
