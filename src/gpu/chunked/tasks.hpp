// Which chunks a pass takes, and how they are dealt to the scan.
//
// A chunk maps the state affinely, and so does a segment of chunks: S -> A S + B. Scanning it from
// [0 | I], with zeros for the values of the added columns, gives [B | A]. So the segments of a long
// sequence are summarised at once, their summaries composed into the state that each starts from,
// and then they are scanned at once for the outputs.
#pragma once

#include "gpu/chunked/records.hpp"
#include "gpu/passes.hpp"
#include "gpu/schedule.hpp"

namespace gdn::gpu {

// How a sequence is cut follows from the plan and its own length alone, like its bits.
struct SplitRule {
  int segments = 0;  // that it aims at; 0: none is split
  int shortest = 1, longest = 1, fewest = 2;

  static SplitRule of(const Options& options, const GpuTuning& tuning) {
    const int warps = options.value_heads * pieces(options.value_dim, kTile);
    if (warps > tuning.split_warps) return {};
    return {greater(tuning.card_warps / warps, 1),
            lesser(tuning.shortest_segment, tuning.longest_segment), tuning.longest_segment,
            tuning.fewest_segments};
  }

  [[nodiscard]] GDN_HOST_DEVICE int64_t fewest_chunks() const { return int64_t{fewest} * shortest; }

  // The chunks in each segment of a sequence, or 0 if it stays whole.
  [[nodiscard]] GDN_HOST_DEVICE int segment(int64_t chunks) const {
    if (segments == 0 || chunks < fewest_chunks()) return 0;
    const int size = chunks >= int64_t{longest} * segments
                         ? longest
                         : greater(pieces(static_cast<int>(chunks), segments), shortest);
    return chunks >= int64_t{fewest} * size ? size : 0;
  }
};

// A slot of the caller's, or one of the states that are kept in the workspace.
struct StateSlot {
  int64_t slot = -1;
  bool kept = false;
};

// Consecutive chunks of a sequence. It is skipped if it has no tokens.
struct ScanTask {
  int64_t sequence, start, length;
  int64_t first_record;
  StateSlot from, to;
};

// The segments of one sequence in a pass. Each has a kept slot: for its summary, unless it ends the
// sequence, and afterwards for the state that it starts from.
struct Composition {
  StateSlot from;
  int first_slot, segments;
  int carry_slot;  // -1: the sequence ends in this pass
};

struct TaskCounts {
  int32_t scans, summaries, compositions;
};

// Of one pass, in an order that varies from run to run. No result depends on it.
struct TaskLists {
  TaskCounts* counts;
  ScanTask *scans, *summaries;
  Composition* compositions;
  int first_summary_slot;
};

struct Chunk {
  const Entry* of = nullptr;
  int64_t sequence = 0;
  int64_t start = 0;  // its first token, counted through the batch
  int length = 0;     // 0: there is no such chunk
  bool begins_stretch = false;

  [[nodiscard]] GDN_HOST_DEVICE const Entry& entry() const { return *as_global(of); }
};

// A pass numbers its chunks from 0, and has a record for each.
struct ChunkPass {
  Schedule schedule;
  Pass pass;
  SplitRule split;

  [[nodiscard]] GDN_HOST_DEVICE static int64_t chunks_of(const Entry& entry) {
    return pieces<int64_t>(entry.sequence.length, kChunk);
  }

  [[nodiscard]] GDN_HOST_DEVICE Stretch stretch_of(const Entry& entry) const {
    const int64_t chunks = chunks_of(entry);
    return pass.stretch(entry.first_chunk, chunks, greater(split.segment(chunks), 1));
  }

  [[nodiscard]] GDN_HOST_DEVICE Chunk chunk(int64_t record) const {
    const int64_t number = pass.first + record;
    const Entry* entries = as_global(schedule.entries);
    int64_t low = 0;
    for (int64_t high = schedule.sequences; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      if (entries[middle].first_chunk <= number) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const Entry& entry = entries[low];
    if (entry.faults != 0 || !schedule.takes_chunks(entry.sequence.length)) return {};
    const Stretch stretch = stretch_of(entry);
    const int64_t index = number - entry.first_chunk;
    if (index < stretch.begin || index >= stretch.end) return {};
    return {&entry, low, entry.sequence.start + index * kChunk,
            static_cast<int>(lesser<int64_t>(kChunk, entry.sequence.length - index * kChunk)),
            index == stretch.begin};
  }
};

}  // namespace gdn::gpu
