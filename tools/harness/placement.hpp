// How a case's tensors lie in a device's memory. None of it may change a result beyond rounding to
// the types asked for. The default is dense, with fp32 outputs in buffers of their own.
#pragma once

#include "harness/tensor.hpp"

namespace harness {

enum class Strides {
  kDense,
  kPadded,     // gaps between rows and heads; the last axis stays contiguous
  kRowsOf512,  // each step along the first axis is a multiple of 512, as on an accelerator
  kScattered,  // any order of axes and any gaps, for each tensor its own
};

// Where q, k, v and z lie, if they have one type. The gates follow suit.
enum class Projection {
  kSeparate,
  kFused,        // q|k|v in one row, and beta|g in another
  kInterleaved,  // q|k|v|z for each key head in turn, as in Qwen3-Next
};

struct Placement {
  Strides strides = Strides::kDense;
  Projection projection = Projection::kSeparate;
  bool batched = false;         // [N, L] axes in place of cu_seqlens, if the lengths are equal
  bool grouped_heads = false;   // [Hk, Hv / Hk] axes in place of Hv
  bool taps_first = false;      // histories lie as [W - 1][C]
  bool history_window = false;  // else they may be the newest taps of [C][W], as in transformers
  bool max_seqlen = false;      // the call states the length of the case's longest sequence

  // One buffer, of the initial state's type, is both state_in and state_out. Likewise histories.
  bool pool = false;
  bool snapshots_in_pool = false;
  // Shuffled slots with unused ones between them. In a pool, some sequences then move to a new one.
  bool shuffled_slots = false;
  // With those three and no commit: a snapshot of each sequence goes to the slot that it reads.
  bool own_snapshot_slots = false;

  gdn_dtype output_dtype = GDN_F32;    // o and the gradients
  gdn_dtype state_dtype = GDN_F32;     // final_state and final_history
  gdn_dtype snapshot_dtype = GDN_F32;  // snapshots and history_snapshots

  // Outputs, gaps and the workspace start as NaN, buffers touch guard pages, and reading the
  // outputs back checks that no other byte has changed.
  bool guarded = false;
  uint64_t seed = 0;

  // Guarded, with a seeded choice of all the rest but the types.
  static Placement hostile(uint64_t seed);
};

// Those that a placement has given to each sequence and snapshot.
struct Slots {
  Indices read, write, snapshot;
  int64_t count = 0, snapshot_count = 0;  // in the buffers that hold them
};

}  // namespace harness
