// Tells the prefetcher what one tile of one value head will touch.
#pragma once

#include "cpu/simd/io/channels.hpp"
#include "cpu/simd/io/states.hpp"

namespace gdn::cpu::GDN_ISA {

class Lookahead {
 public:
  Lookahead(const Problem& problem, const Task& task, IoBuffers& buffers)
      : problem_(problem), task_(task), buffers_(buffers), prefetcher_(buffers.prefetcher) {}

  void add_step(int member, int64_t first) const {
    const Sequence& sequence = task_.sequence;
    const int64_t tokens = std::min<int64_t>(buffers_.tile.most_tokens, sequence.length - first);
    const Channels values = part(kValue, member);
    if (tokens > 0) {
      // The keys of later tiles come a step early, which evens out the traffic of a group's steps.
      if (member == 0) add_tokens(problem_.q, part(kQuery), first, tokens);
      if (member == 0 && first == 0) add_tokens(problem_.k, part(kKey), first, tokens);
      const Channels gates{problem_, sequence, kValue, values.head, 0, problem_.options.gate_dim()};
      const Channels betas{problem_, sequence, kValue, values.head, 0, 1};
      add_tokens(problem_.v, values, first, tokens);
      add_tokens(problem_.g, gates, first, tokens);
      add_tokens(problem_.beta, betas, first, tokens);
      add_tokens(problem_.z, values, first, tokens);
      add_tokens(problem_.o, values, first, tokens);
      const int64_t ahead = task_.members > 1 ? tokens : 0;
      if (member == task_.members - 1 && first + ahead > 0 && first + ahead < sequence.length) {
        add_tokens(problem_.k, part(kKey), first + ahead,
                   std::min(tokens, sequence.length - first - ahead));
      }
    }
    if (first == 0) {
      if (problem_.options.conv_width > 0) {
        if (member == 0) {
          add_conv(part(kQuery));
          add_conv(part(kKey));
        }
        add_conv(values);
      }
      add_state(values.head);
    }
  }

  void add_tokens(const Tensor& tensor, const Channels& channels, int64_t first,
                  int64_t tokens) const {
    if (tensor)
      add({channels.at_token(tensor, first), static_cast<int>(tokens), tensor.row_stride});
  }

 private:
  [[nodiscard]] GDN_INLINE Channels part(Qkv qkv, int member = 0) const {
    return Channels::in_task(problem_, task_, qkv, member);
  }

  // The bytes from a block's first element to its last, if it has no gaps to speak of; else 0.
  static int64_t dense_bytes(const Slot& block) {
    const Row& row = block.first_row;
    const int64_t span = (block.rows - 1) * block.row_step + (row.count - 1) * row.stride + 1;
    return 2 * span <= 3 * int64_t{block.rows} * row.count ? span * element_bytes(row.dtype) : 0;
  }

  GDN_INLINE void add(const Slot& block) const {
    const Row& row = block.first_row;
    const int64_t size = element_bytes(row.dtype);
    if (const int64_t bytes = dense_bytes(block)) {
      prefetcher_.add_rows(row.data, bytes, 1, 0);
    } else if (row.stride == 1 || row.count == 1) {
      prefetcher_.add_rows(row.data, row.count * size, block.rows, block.row_step * size);
    }
  }

  void add_state(int head) const {
    if (!problem_.state_in || task_.sequence.read_slot < 0) return;
    if (problem_.state_in.is_compact()) {
      const CompactHead record(problem_.state_in, task_.sequence.read_slot, head, problem_.options);
      const int64_t entries =
          std::min<int64_t>(buffers_.compact.latest_logged + task_.sequence.length,
                            problem_.state_in.compact.deferred);
      prefetcher_.set_state(reinterpret_cast<const std::byte*>(record.counts()),
                            record.bytes(static_cast<int>(entries)));
      return prefetcher_.touch_state_pages();
    }
    const States states(problem_.options, task_, problem_.options.state_layout, buffers_);
    const Slot slot = states.slot(problem_.state_in, task_.sequence.read_slot, head);
    if (const int64_t bytes = dense_bytes(slot)) {
      prefetcher_.set_state(slot.first_row.data, bytes);
    } else {
      add(slot);
    }
  }

  void add_conv(const Channels& channels) const {
    const int width = problem_.options.conv_width;
    const Conv& conv = channels.conv();
    if (conv.weight) add({channels.of(conv.weight, 0), width, conv.weight.inner_stride});
    if (!conv.history_in || task_.sequence.read_slot < 0) return;
    add({channels.of(conv.history_in, task_.sequence.read_slot), width - 1,
         conv.history_in.inner_stride});
  }

  const Problem& problem_;
  const Task& task_;
  IoBuffers& buffers_;
  Prefetcher& prefetcher_;
};

}  // namespace gdn::cpu::GDN_ISA
