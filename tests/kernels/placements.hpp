// Placements that no tool needs, and that try a kernel: gaps, odd orders of axes, shuffled slots.
#pragma once

#include "harness/runner/placement.hpp"

namespace tests {

using namespace harness;

// Gaps between rows and heads; the last axis stays contiguous.
StrideRule padded_strides;
// Each step along the first axis is a multiple of 512, as on an accelerator.
StrideRule rows_of_512;
// Any order of axes and any gaps, for each tensor its own.
StrideRule scattered_strides;

// With unused slots between them. In a pool, some sequences then move to a new one.
SlotRule shuffled_slots;
// As those, and in a pool without a commit a snapshot of each sequence goes to the slot it reads.
SlotRule own_snapshot_slots;

Placement guarded(StrideRule* strides = padded_strides);
// Guarded, with a seeded choice of all the rest but the types.
Placement hostile_placement(uint64_t seed);

std::string describe(const Placement& placement);

}  // namespace tests
