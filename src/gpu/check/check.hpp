// The first kernel of a call checks the indices that the host cannot see, and fills the tables of
// schedule.hpp. A block takes a sequence, and further blocks zero the padding.
#pragma once

#include "gpu/check/journal_index.hpp"
#include "gpu/check/padding.hpp"
#include "gpu/check/snapshots.hpp"
#include "gpu/chunked/tasks.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class CheckKernel {
 public:
  static constexpr int kMaxThreads = 256;
  static constexpr int kMinBlocks = 1;

  struct Arguments {
    Options options;
    SequenceRules rules;
    SnapshotRules snapshots;
    Parents parents;
    JournalIndex journal;
    Schedule schedule;
    TreeOrders orders;
    TaskCounts* task_counts;
    int64_t passes;
    Tensor outputs[kQkvCount];  // that have padding
    int padding_blocks;
  };

  static Grid grid(const Arguments& args) {
    const int64_t sequences = args.schedule.sequences;
    const bool large = args.snapshots.list.snapshot_count > 0 || sequences > 64;
    return {sequence_blocks(args) + args.padding_blocks, large ? kMaxThreads : 64, sizeof(Shared)};
  }

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const SequenceRules& rules = args.rules;
    const Batch& batch = rules.batch;
    if (block.index >= sequence_blocks(args)) return zero_padding(args, block);
    if (block.index == 0) start_call(args, block);
    if (batch.sequences == 0) return rules.report(args.snapshots.find_strays(0, block));

    auto& shared = block.shared_as<Shared>();
    Entry entry = rules.alone(block.index);
    const Survey others = survey(args, entry.sequence, shared, block);
    if (block.index == 0) rules.report(args.snapshots.find_strays(others.covered, block));
    if (entry.sequence.start < others.earlier_end)
      entry.sequence = {block.index, others.earlier_end, 0, -1, -1};
    entry.first_chunk = first_chunk(args.schedule, entry.sequence.start, others.earlier_chunked);

    int faults = entry.faults != 0 ? entry.faults : others.faults;  // as in SelfCheck
    if (batch.operation.reads_journal) {
      faults |= args.journal.read(entry, args.options, batch, block);
    } else {
      faults |= check_parents(args.parents, entry.sequence, block);
    }
    if (args.snapshots.list.snapshot_count > 0) {
      args.snapshots.clear(entry.sequence, block);
      if (block.thread == 0) shared.entry = entry;
      barrier();
      args.snapshots.link(shared.entry, block);
      barrier();
      entry = shared.entry;
      faults |= args.snapshots.check_slots(entry, rules, others.covered, block);
    }
    entry.faults = any_faults(faults, shared.faults, block);

    if (batch.operation.writes_journal)
      args.journal.write(entry, args.options, batch, args.parents, block);
    if (block.thread != 0) return;
    args.schedule.entries[block.index] = entry;
    rules.report(entry.faults);
    if (entry.faults == 0 && args.orders.has(entry.sequence)) {
      order_tree(args.parents, entry.sequence, args.orders.nodes(entry.sequence),
                 args.orders.visits(entry.sequence));
    }
  }

 private:
  // What one sequence has to know of the others.
  struct Survey {
    int64_t earlier_end, covered;
    int32_t earlier_chunked, faults;
  };

  struct Shared {
    Survey surveys[kMaxThreads / kSubwarp];
    int faults[kMaxThreads / kSubwarp];
    Entry entry;
  };

  // Even a call without sequences has something to check.
  GDN_HOST_DEVICE static int64_t sequence_blocks(const Arguments& args) {
    return greater<int64_t>(args.schedule.sequences, 1);
  }

  GDN_DEVICE static void zero_padding(const Arguments& args, const Block& block) {
    const Padding padding(args.rules, block.index - sequence_blocks(args), args.padding_blocks,
                          block);
    GDN_NO_UNROLL
    for (int qkv = 0; qkv < kQkvCount; ++qkv)
      padding.zero(args.outputs[qkv], args.options, static_cast<Qkv>(qkv), block);
  }

  GDN_DEVICE static void start_call(const Arguments& args, const Block& block) {
    const Batch& batch = args.rules.batch;
    share(block, args.passes, [&](int64_t pass) { as_global(args.task_counts)[pass] = {0, 0, 0}; });
    if (block.thread != 0) return;
    if (batch.operation.writes_journal) args.journal.write_header(batch);
    if (batch.sequences == 0 && batch.first_padding_token() != 0)
      args.rules.report(GDN_FAULT_CU_SEQLENS);
  }

  GDN_DEVICE static Survey survey(const Arguments& args, const Sequence& own, Shared& shared,
                                  const Block& block) {
    if (!args.rules.has_indices()) {
      return {own.start, args.rules.batch.tokens, static_cast<int32_t>(own.index), 0};
    }
    const auto combine = [](Survey a, Survey b) {
      return Survey{greater(a.earlier_end, b.earlier_end), greater(a.covered, b.covered),
                    a.earlier_chunked + b.earlier_chunked, a.faults | b.faults};
    };
    Survey found = {0, 0, 0, 0};
    share(block, args.schedule.sequences, [&](int64_t n) {
      const Sequence other = args.rules.alone(n).sequence;
      const int64_t end = other.start + other.length;
      const bool earlier = n < own.index;
      found = combine(found, {earlier ? end : 0, end,
                              earlier && args.schedule.takes_chunks(other.length) ? 1 : 0,
                              args.rules.against(own, other)});
    });
    return across_block(found, shared.surveys, block, combine);
  }

  // Each earlier sequence wastes less than a chunk. Overlapping ones could be too many to fit
  // before `start`, and may not push a sound one past the bound that the host has made room for.
  GDN_DEVICE static int64_t first_chunk(const Schedule& schedule, int64_t start, int64_t earlier) {
    earlier = lesser(earlier, start / greater<int64_t>(schedule.chunked.shortest, 1));
    return (start + earlier * (kChunk - 1)) / kChunk;
  }

  GDN_DEVICE static int check_parents(const Parents& parents, const Sequence& sequence,
                                      const Block& block) {
    int faults = 0;
    share(block, parents.parent_ids && sequence.length <= GDN_MAX_DRAFTS ? sequence.length : 0,
          [&](int64_t token) {
            const int64_t parent = parents.parent(sequence, token);
            if (!is_valid_parent(parent, token)) faults = GDN_FAULT_PARENT_IDS;
          });
    return faults;
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
