// Tells the prefetcher what the next step will touch. A step is one tile of one value head.
#pragma once

#include "cpu/simd/states.hpp"
#include "cpu/simd/task_io.hpp"

namespace gdn::cpu::GDN_ISA {

class Lookahead {
 public:
  Lookahead(const Problem& problem, const Task& task, const Scratch& scratch,
            Prefetcher& prefetcher)
      : problem_(problem),
        task_(task),
        scratch_(scratch),
        io_(problem, task, scratch),
        prefetcher_(prefetcher) {}

  void add_step(int member, int64_t first) const {
    const Sequence& sequence = task_.sequence;
    const int64_t tokens = std::min<int64_t>(kChunkTokens, sequence.length - first);
    const Channels values = io_.channels(kValue, member);
    if (tokens > 0) {
      if (member == 0) {
        add_tokens(problem_.q, io_.channels(kQuery), first, tokens);
        add_tokens(problem_.k, io_.channels(kKey), first, tokens);
      }
      const Channels gates{problem_, sequence, kValue, values.head, 0, problem_.options.gate_dim()};
      const Channels betas{problem_, sequence, kValue, values.head, 0, 1};
      add_tokens(problem_.v, values, first, tokens);
      add_tokens(problem_.g, gates, first, tokens);
      add_tokens(problem_.beta, betas, first, tokens);
      add_tokens(problem_.z, values, first, tokens);
      add_tokens(problem_.o, values, first, tokens);
    }
    if (first == 0) {
      if (member == 0 && problem_.options.conv_width > 0) add_histories();
      add_state(problem_.state_in, sequence.read_slot, values.head);
    }
    const bool in_place = problem_.state_in.data == problem_.state_out.data &&
                          sequence.read_slot == sequence.write_slot;
    if (first + tokens == sequence.length && !(first == 0 && in_place)) {
      add_state(problem_.state_out, sequence.write_slot, values.head);
    }
  }

  void add_state(const Tensor& tensor, int64_t index, int head) const {
    if (!tensor || index < 0) return;
    const States states(problem_.options, task_, problem_.options.state_layout, scratch_.buffers());
    add(states.slot(tensor, index, head));
  }

 private:
  void add(Slot block) const {
    if (block.is_transposed()) block = block.transposed();
    const Row& row = block.first_row;
    if (row.stride != 1 && row.count > 1) return;
    const int64_t size = element_bytes(row.dtype);
    if (block.row_step <= row.count) {
      prefetcher_.add(row.data, ((block.rows - 1) * block.row_step + row.count) * size);
    } else {
      prefetcher_.add(row.data, row.count * size, block.rows, block.row_step * size);
    }
  }

  void add_tokens(const Tensor& tensor, const Channels& channels, int64_t first,
                  int64_t tokens) const {
    if (tensor)
      add({channels.at_token(tensor, first), static_cast<int>(tokens), tensor.row_stride});
  }

  void add_histories() const {
    const int width = problem_.options.conv_width;
    const auto add_conv = [&](const Channels& channels) {
      const Conv& conv = channels.conv();
      if (conv.weight) add({channels.of(conv.weight, 0), width, conv.weight.inner_stride});
      if (!conv.history_in || task_.sequence.read_slot < 0) return;
      add({channels.of(conv.history_in, task_.sequence.read_slot), width - 1,
           conv.history_in.inner_stride});
    };
    add_conv(io_.channels(kQuery));
    add_conv(io_.channels(kKey));
    for (int member = 0; member < task_.members; ++member) add_conv(io_.channels(kValue, member));
  }

  const Problem& problem_;
  const Task& task_;
  const Scratch& scratch_;
  TaskIo io_;
  Prefetcher& prefetcher_;
};

}  // namespace gdn::cpu::GDN_ISA
