// The kernels of simd/, once for each instruction set that it is compiled for.
#pragma once

#include "core/kernel.hpp"
#include "cpu/matrix/unit.hpp"

namespace gdn::cpu {

// One copy of the `fast` algorithm serves all the matrix units of an architecture.
struct MatrixCode {
  size_t (*scratch_bytes)(const Options&, bool drafts);
  void (*run_share)(const MatrixUnit*, const Problem&, Lengths, const Share&);
};

}  // namespace gdn::cpu

#define GDN_DECLARE_ISA(isa)                  \
  namespace gdn::cpu::isa {                   \
  extern const CpuCode kChunked, kRecurrent;  \
  extern const MatrixCode kMatrix;            \
  extern const BackwardCode kChunkedBackward; \
  }

GDN_DECLARE_ISA(avx512)
GDN_DECLARE_ISA(avx2)
GDN_DECLARE_ISA(neon)
GDN_DECLARE_ISA(portable)
