#include "placements.hpp"

#include <algorithm>

namespace tests {
namespace {

// Gaps are multiples of one unit for all tensors, so that some placements keep their rows aligned.
Shape with_gaps(const Shape& shape, const Indices& order, int64_t step, const Placement& placement,
                Random& random) {
  const int64_t unit = Random(placement.seed).pick({1, 16});
  Shape strides(shape.size());
  for (const int64_t axis : order) {
    strides[axis] = step;
    step = step * std::max<int64_t>(shape[axis], 1) + unit * random.between(0, 2);
  }
  return strides;
}

}  // namespace

Shape padded_strides(const Shape& shape, const Indices& order, const Placement& placement,
                     Random& random) {
  return with_gaps(shape, order, 1, placement, random);
}

Shape rows_of_512(const Shape& shape, const Indices& order, const Placement& placement,
                  Random& random) {
  Shape strides = dense_strides(shape, order, placement, random);
  strides[0] = (strides[0] + 511) / 512 * 512;
  return strides;
}

Shape scattered_strides(const Shape& shape, const Indices& /*order*/, const Placement& placement,
                        Random& random) {
  const Indices order = random.permutation(std::ssize(shape));
  return with_gaps(shape, order, random.between(1, 2), placement, random);
}

Slots shuffled_slots(const Case& c, const Placement& placement, Random& random) {
  const int64_t n = c.sizes().sequences;
  const int64_t m = c.sizes().snapshots;
  const int64_t pooled = placement.snapshots_in_pool ? m : 0;
  const Indices all = random.permutation(2 * n + pooled + 1);
  Slots slots;
  slots.count = std::ssize(all);
  slots.read.assign(all.begin(), all.begin() + n);
  slots.write = slots.read;
  for (int64_t i = 0; i < n; ++i) {
    if (random.one_in(3)) slots.write[i] = all[n + i];
  }
  const Indices for_snapshots = pooled != 0 ? all : random.permutation(m + 1);
  slots.snapshot_count = std::ssize(for_snapshots);
  slots.snapshot.assign(for_snapshots.end() - m, for_snapshots.end());
  return slots;
}

Slots own_snapshot_slots(const Case& c, const Placement& placement, Random& random) {
  Slots slots = shuffled_slots(c, placement, random);
  if (!placement.snapshots_in_pool || c.has("last_accepted")) return slots;
  const Indices offsets = c.offsets();
  for (const int64_t snapshot : random.permutation(c.sizes().snapshots)) {
    const int64_t position = c["snapshot_at"].index(snapshot);
    const int64_t owner =
        std::upper_bound(offsets.begin(), offsets.end(), position) - offsets.begin() - 1;
    const int64_t own = slots.read[owner];
    if (std::count(slots.snapshot.begin(), slots.snapshot.end(), own) != 0) continue;
    if (slots.write[owner] == own) slots.write[owner] = slots.snapshot[snapshot];
    slots.snapshot[snapshot] = own;
  }
  return slots;
}

Placement guarded(StrideRule* strides) { return {.strides = strides, .guarded = true}; }

Placement hostile_placement(uint64_t seed) {
  Random random(seed);
  Placement placement =
      guarded(random.pick({dense_strides, padded_strides, padded_strides, scattered_strides}));
  placement.projection =
      random.pick({Projection::kSeparate, Projection::kFused, Projection::kInterleaved});
  for (bool* choice : {&placement.batched, &placement.grouped_heads, &placement.taps_first,
                       &placement.pool, &placement.snapshots_in_pool}) {
    *choice = random.one_in(2);
  }
  const bool shuffled = random.one_in(2);
  placement.seed = random.bits();
  SlotRule* const shuffle = random.one_in(4) ? shuffled_slots : own_snapshot_slots;
  if (shuffled) placement.slots = shuffle;
  placement.max_seqlen = random.one_in(2);
  return placement;
}

std::string describe(const Placement& p) {
  const char* const kProjections[] = {"separate", "fused", "interleaved"};
  std::string text = kProjections[static_cast<int>(p.projection)];
  const auto flag = [&](bool set, const char* name) { text += set ? name : ""; };
  flag(p.strides == padded_strides, " padded_strides");
  flag(p.strides == rows_of_512, " rows_of_512");
  flag(p.strides == scattered_strides, " scattered_strides");
  flag(p.batched, " batched");
  flag(p.grouped_heads, " grouped_heads");
  flag(p.taps_first, " taps_first");
  flag(p.history_window, " history_window");
  flag(p.max_seqlen, " max_seqlen");
  flag(p.pool, " pool");
  flag(p.snapshots_in_pool, " snapshots_in_pool");
  flag(p.slots == shuffled_slots, " shuffled_slots");
  flag(p.slots == own_snapshot_slots, " own_snapshot_slots");
  return text + " o:" + dtype_name(p.output_dtype) + " states:" + dtype_name(p.state_dtype) +
         " snapshots:" + dtype_name(p.snapshot_dtype);
}

}  // namespace tests
