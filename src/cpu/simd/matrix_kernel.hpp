// The kernels of an instruction set that may come with a matrix unit.
#pragma once

#include "cpu/simd/algorithms/matrix/form.hpp"
#include "cpu/simd/kernels.hpp"

namespace gdn::cpu::GDN_ISA {

using MatrixWorker = Worker<ChunkedKernel<MatrixForm>>;

// NOLINTNEXTLINE(misc-definitions-in-headers)
const MatrixCode kMatrix = {MatrixWorker::scratch_bytes, MatrixWorker::run_share_on};

}  // namespace gdn::cpu::GDN_ISA
