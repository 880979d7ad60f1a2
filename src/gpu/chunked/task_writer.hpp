// One thread lists the tasks for a sequence's stretch in a pass.
#pragma once

#include "gpu/chunked/tasks.hpp"
#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

GDN_DEVICE void list_tasks(const ChunkPass& chunks, const Entry& entry, const TaskLists& lists) {
  const Sequence sequence = entry.sequence;
  const Stretch stretch = chunks.stretch_of(entry);
  const int64_t first_record = entry.first_chunk - chunks.pass.first;
  const auto task = [&](int64_t begin, int64_t end, StateSlot from, StateSlot to) {
    const int64_t length = lesser(end * kChunk, sequence.length) - begin * kChunk;
    return ScanTask{
        sequence.index, sequence.start + begin * kChunk, length, first_record + begin, from, to};
  };
  const bool ends = stretch.end == ChunkPass::chunks_of(entry);
  const StateSlot from = {stretch.begin == 0 ? sequence.read_slot : chunks.pass.carry_in(),
                          stretch.begin != 0};
  const StateSlot to = {ends ? sequence.write_slot : chunks.pass.carry_out(), !ends};

  TaskCounts& counts = *as_global(lists.counts);
  ScanTask* scans = as_global(lists.scans);
  const int segment = chunks.split.segment(ChunkPass::chunks_of(entry));
  if (segment == 0) {
    scans[atomic_add(&counts.scans, 1)] = task(stretch.begin, stretch.end, from, to);
    return;
  }
  const int count = pieces(static_cast<int>(stretch.end - stretch.begin), segment);
  const int first_scan = atomic_add(&counts.scans, count);
  const int first_summary = atomic_add(&counts.summaries, count);
  const int first_slot = lists.first_summary_slot + first_summary;
  as_global(lists.compositions)[atomic_add(&counts.compositions, 1)] = {
      from, first_slot, count, ends ? -1 : chunks.pass.carry_out()};
  GDN_NO_UNROLL
  for (int i = 0; i < count; ++i) {
    const int64_t begin = stretch.begin + int64_t{i} * segment;
    const StateSlot own = {first_slot + i, true};
    const bool is_last = ends && i == count - 1;
    scans[first_scan + i] = task(begin, begin + segment, own, {is_last ? to.slot : -1, false});
    as_global(lists.summaries)[first_summary + i] =
        task(begin, is_last ? begin : begin + segment, {}, own);
  }
}

}  // namespace gdn::gpu::GDN_PLATFORM
