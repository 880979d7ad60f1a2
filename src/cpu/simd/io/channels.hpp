// Finds a task's part of a tensor.
#pragma once

#include "cpu/simd/io/rows.hpp"

namespace gdn::cpu::GDN_ISA {

// Some channels of one head of q, k or v, in one sequence. Tokens count from the sequence's start.
struct Channels {
  const Problem& problem;
  const Sequence& sequence;
  Qkv qkv;
  int head, first, count;

  GDN_INLINE static Channels in_task(const Problem& problem, const Task& task, Qkv qkv,
                                     int member = 0) {
    if (qkv != kValue) {
      return {problem, task.sequence, qkv, task.key_head, 0, problem.options.key_dim};
    }
    const int head = problem.options.value_head_of(task.key_head, task.first_member + member);
    return {problem, task.sequence, qkv, head, task.first_column, task.columns};
  }

  [[nodiscard]] const Conv& conv() const { return problem.conv[qkv]; }

  [[nodiscard]] GDN_INLINE Row of(const Tensor& tensor, int64_t row) const {
    return channels_of(tensor, tensor.at(row, head, sequence.index), first, count);
  }
  [[nodiscard]] GDN_INLINE Row at_token(const Tensor& tensor, int64_t token) const {
    return of(tensor, sequence.start + token);
  }
  [[nodiscard]] GDN_INLINE Row input(int64_t token) const {
    return at_token(problem.input(qkv), token);
  }
};

}  // namespace gdn::cpu::GDN_ISA
