// The kernels of simd/, once for each instruction set that it is compiled for.
#pragma once

#include "core/kernel.hpp"

#define GDN_DECLARE_ISA(isa)                 \
  namespace gdn::cpu::isa {                  \
  extern const CpuCode kChunked, kRecurrent; \
  }

GDN_DECLARE_ISA(avx512)
GDN_DECLARE_ISA(avx2)
GDN_DECLARE_ISA(neon)
GDN_DECLARE_ISA(portable)
