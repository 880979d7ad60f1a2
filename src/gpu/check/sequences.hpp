// The rules for a sequence's bounds and slots. A verdict follows from the caller's indices alone,
// by holding the sequence against each of the others, so any block can reach it by itself and all
// agree. Of two users of a slot, the one that writes it is at fault.
#pragma once

#include "gpu/platform/platform.hpp"
#include "gpu/schedule.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// A slot number applies to a state buffer and to the three history buffers that go with it.
class SlotRange {
 public:
  SlotRange(const Problem& problem, Tensor Problem::*state, Tensor Conv::*history) {
    add(problem.*state);
    for (const Conv& conv : problem.conv) add(conv.*history);
  }

  [[nodiscard]] GDN_DEVICE bool accepts(int64_t slot) const {
    return slot >= -1 && (slots_ < 0 || slot < slots_);
  }
  [[nodiscard]] GDN_DEVICE bool has(int64_t slot) const { return slot >= 0 && slot < slots_; }

 private:
  void add(const Tensor& buffer) {
    if (buffer && (slots_ < 0 || buffer.rows < slots_)) slots_ = buffer.rows;
  }

  int64_t slots_ = -1;  // without any buffer
};

struct SequenceRules {
  Batch batch;
  SlotRange reads, writes;
  bool writes_pool;  // a buffer that is written is also read
  int64_t longest;
  int32_t* status_word;

  SequenceRules(const Problem& problem, int32_t* status)
      : batch(static_cast<const Batch&>(problem)),
        reads(problem, &Problem::state_in, &Conv::history_in),
        writes(problem, &Problem::state_out, &Conv::history_out),
        writes_pool(problem.state_out.is(problem.state_in)),
        longest(problem.has_drafts() ? lesser<int64_t>(problem.longest, GDN_MAX_DRAFTS)
                                     : problem.longest),
        status_word(status) {
    for (const Conv& conv : problem.conv) writes_pool |= conv.history_out.is(conv.history_in);
  }

  // Else no sequence can be at fault.
  [[nodiscard]] GDN_DEVICE bool has_indices() const {
    return batch.cu_seqlens || batch.read_slots || batch.write_slots;
  }

  [[nodiscard]] GDN_DEVICE static Sequence nothing(int64_t n) { return {n, 0, 0, -1, -1}; }

  // Sequence n with the faults that show without looking at another. One with bad bounds has
  // neither tokens nor slots.
  [[nodiscard]] GDN_DEVICE Entry alone(int64_t n) const {
    const Sequence named = batch.named_sequence(n);
    if (named.start < 0 || named.length < 0 || named.length > batch.tokens - named.start ||
        (n == 0 && named.start != 0)) {
      return {nothing(n), GDN_FAULT_CU_SEQLENS};
    }
    const Sequence used = batch.with_used_slots(named);
    // Padding has to name slots that exist, but a request that has left a commit is not checked.
    const bool commits = batch.operation.reads_journal;
    return {used, (named.length > longest ? GDN_FAULT_CU_SEQLENS : 0) |
                      (reads.accepts(choose(commits, used.read_slot, named.read_slot))
                           ? 0
                           : GDN_FAULT_READ_SLOTS) |
                      (writes.accepts(choose(commits, used.write_slot, named.write_slot))
                           ? 0
                           : GDN_FAULT_WRITE_SLOTS)};
  }

  // Around a bad entry of cu_seqlens, sequences that look valid can still claim the same tokens.
  [[nodiscard]] GDN_DEVICE int against(const Sequence& own, const Sequence& other) const {
    if (other.index == own.index) return 0;
    const bool overlaps = other.index < own.index && other.start + other.length > own.start;
    const bool clashes =
        writes.has(own.write_slot) &&
        (other.write_slot == own.write_slot || (writes_pool && other.read_slot == own.write_slot));
    return (overlaps ? GDN_FAULT_CU_SEQLENS : 0) | (clashes ? GDN_FAULT_WRITE_SLOTS : 0);
  }

  GDN_DEVICE void report(int faults) const {
    if (faults != 0 && status_word != nullptr) atomic_or(in_global_memory(status_word), faults);
  }
};

// Calls body(i) for this thread's part of `count` items.
template <class Body>
GDN_DEVICE void share(const Block& block, int64_t count, Body body) {
  GDN_NO_UNROLL
  for (int64_t i = block.thread; i < count; i += block.threads) body(i);
}

// Combines a value of every thread, in any order, and gives each the result. `room` is shared
// memory for one value a subwarp.
template <class T, class Combine>
GDN_DEVICE T across_block(T value, T* room, const Block& block, Combine combine) {
  GDN_UNROLL
  for (int mask = 1; mask < kSubwarp; mask *= 2) {
    value = combine(value, same_bits<T>(shuffle_xor(same_bits<Words<sizeof(T) / 4>>(value), mask)));
  }
  if (block.thread % kSubwarp == 0) room[block.thread / kSubwarp] = value;
  barrier();
  value = room[0];
  GDN_NO_UNROLL
  for (int i = 1; i < block.threads / kSubwarp; ++i) value = combine(value, room[i]);
  return value;
}

GDN_DEVICE int any_faults(int faults, int* room, const Block& block) {
  return across_block(faults, room, block, [](int a, int b) { return a | b; });
}

}  // namespace gdn::gpu::GDN_PLATFORM
