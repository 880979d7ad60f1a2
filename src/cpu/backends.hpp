// The entry points of simd/, once for each instruction set that it is compiled for.
#pragma once

#include "core/kernel.hpp"

#define GDN_DECLARE_ISA(isa)                                                     \
  namespace gdn::cpu::isa {                                                      \
  int64_t chunked_from(const Options& options);                                  \
  size_t scratch_bytes(const Options& options, const gdn_limits& limits);        \
  void run_share(const Problem& problem, Dispatch dispatch, const Share& share); \
  }

GDN_DECLARE_ISA(avx512)
GDN_DECLARE_ISA(avx2)
GDN_DECLARE_ISA(neon)
GDN_DECLARE_ISA(portable)
