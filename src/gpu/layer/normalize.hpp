// o = RMSNorm(v) norm_weight activation(z). A subwarp takes one head of one token.
#pragma once

#include "gpu/inputs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct NormalizeKernel {
  static constexpr int kMaxThreads = 128;
  static constexpr int kMinBlocks = 4;
  static constexpr int kSubwarps = kMaxThreads / kSubwarp;

  static Grid grid(const Job& job) {
    const int64_t rows = job.problem.o ? job.problem.tokens * job.problem.options.value_heads : 0;
    return {pieces<int64_t>(rows, kSubwarps), kMaxThreads};
  }

  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const Problem& problem = job.problem;
    const Options& options = problem.options;
    const int64_t row = block.index * kSubwarps + block.thread / kSubwarp;
    const int64_t token = row / options.value_heads;
    if (token >= problem.tokens) return;
    const Entry entry = job.entry_at(token);
    if (entry.faults != 0) return;

    const auto head = static_cast<int>(row - token * options.value_heads);
    const auto row_of = [&](const Tensor& tensor) {
      return token_plane(tensor, entry.sequence.index, token, 1, head, options.value_dim);
    };
    const Plane input = row_of(problem.v);
    Floats<1> squares = {};
    for_each_quad(block, options, [&](Position start) {
      const Floats<4> x = load_run<4>(input, start);
      GDN_UNROLL
      for (int i = 0; i < 4; ++i) squares[0] = fma(x[i], x[i], squares[0]);
    });
    const float mean_square = LaneGroup{kSubwarp, 1}.sum(squares)[0] / options.value_dim;
    const float factor = inverse_sqrt(mean_square + static_cast<float>(options.norm_eps));

    const Plane weights = token_plane(problem.norm_weight, 0, 0, 1, head, options.value_dim);
    for_each_quad(block, options, [&](Position start) {
      Floats<4> x = load_run<4>(input, start);
      const Floats<4> weight = load_run<4>(weights, start);
      const Floats<4> z = load_run<4>(row_of(problem.z), start);
      GDN_UNROLL
      for (int i = 0; i < 4; ++i) {
        x[i] = x[i] * factor * weight[i] * activate(z[i], options.norm_activation);
      }
      store_run(row_of(problem.o), start, x);
    });
  }

 private:
  template <class Body>
  GDN_DEVICE static void for_each_quad(const Block& block, const Options& options, Body body) {
    GDN_NO_UNROLL
    for (int first = block.thread % kSubwarp * 4; first < options.value_dim;
         first += kSubwarp * 4) {
      body(Position{0, first});
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
