// How a case's tensors lie in a device's memory. None of it may change a result beyond rounding to
// the types asked for. The default is dense, with fp32 outputs in buffers of their own.
#pragma once

#include "harness/cases/case.hpp"
#include "harness/cases/random.hpp"

namespace harness {

struct Placement;

// Those that a placement has given to each sequence and snapshot.
struct Slots {
  Indices read, write, snapshot;
  int64_t count = 0, snapshot_count = 0;  // in the buffers that hold them
};

// The tools use the two plain rules, and the tests bring their own. `order` lists a tensor's axes
// from the innermost.
using StrideRule = Shape(const Shape& shape, const Indices& order, const Placement&, Random&);
using SlotRule = Slots(const Case&, const Placement&, Random&);
StrideRule dense_strides;
SlotRule slots_in_order;

// Where q, k, v and z lie, if they have one type. The gates follow suit.
enum class Projection {
  kSeparate,
  kFused,        // q|k|v in one row, and beta|g in another
  kInterleaved,  // q|k|v|z for each key head in turn, as in Qwen3-Next
};

struct Placement {
  StrideRule* strides = dense_strides;
  Projection projection = Projection::kSeparate;
  bool batched = false;         // [N, L] axes in place of cu_seqlens, if the lengths are equal
  bool grouped_heads = false;   // [Hk, Hv / Hk] axes in place of Hv
  bool taps_first = false;      // histories lie as [W - 1][C]
  bool history_window = false;  // else they may be the newest taps of [C][W], as in transformers
  bool max_seqlen = false;      // the call states the length of the case's longest sequence

  // One buffer, of the initial state's type, is both state_in and state_out. Likewise histories.
  bool pool = false;
  bool snapshots_in_pool = false;
  SlotRule* slots = slots_in_order;

  gdn_dtype output_dtype = GDN_F32;    // o and the gradients
  gdn_dtype state_dtype = GDN_F32;     // final_state and final_history
  gdn_dtype snapshot_dtype = GDN_F32;  // snapshots and history_snapshots

  // Outputs, gaps and the workspace start as NaN, buffers touch guard pages, and reading the
  // outputs back checks that no other byte has changed.
  bool guarded = false;
  uint64_t seed = 0;
};

}  // namespace harness
