// Replays the accepted path from the journal: one read and one write of the state, or neither if
// the log of a compact slot has room for the path.
#pragma once

#include "core/journal.hpp"
#include "gpu/recurrent/ancestry.hpp"
#include "gpu/recurrent/compact_patch.hpp"
#include "gpu/schedule.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct CommitArguments {
  Options options;
  const Entry* entries;
  std::byte* journal;
  Tensor last_accepted, state_in, state_out;

  [[nodiscard]] Grid grid(int64_t sequences) const {
    const PatchShape shape(Heads::of<kAnyDim>(options));
    return {shape.blocks(sequences, options), shape.threads, sizeof(Ancestry)};
  }

  [[nodiscard]] bool suits_fixed_heads() const {
    return has_fixed_heads(options) && has_packed_states(state_in, options) &&
           has_packed_states(state_out, options);
  }
};

template <int kDim>
struct CommitKernel {
  using Arguments = CommitArguments;
  static constexpr int kMaxThreads = PatchShape::kMaxThreads;
  static constexpr int kMinBlocks = 3;

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const Options& options = args.options;
    const Heads heads = Heads::of<kDim>(options);
    const PatchPlace place(PatchShape(heads), options.value_heads, options.state_layout, block);
    const Entry entry = args.entries[place.sequence];
    const Sequence& sequence = entry.sequence;
    if (entry.faults != 0 || sequence.write_slot < 0) return;

    const Journal journal = Journal::open(args.journal, options);
    const auto accepted = static_cast<int>(args.last_accepted.index(sequence.index));
    auto& ancestry = block.shared_as<Ancestry>();
    ancestry.load(block, accepted + 1, [&](int t) { return journal.parent(sequence.start + t); });
    const int logged = appendable_log(place, args.state_in, args.state_out, sequence);
    const auto log = [&] { return CompactPatch(place, args.state_in, sequence.read_slot); };
    const bool appends =
        logged >= 0 && log().holds(logged + path_length(journal, sequence, accepted));
    Patch patch;
    load_patch<true>(patch, place, args.state_in, appends ? -1 : sequence.read_slot);
    const int depth = ancestry.trace(block, accepted, [](int) { return false; });

    const int key_head = key_head_of(options, place.head);
    for (int step = 0; step < depth; ++step) {
      const int64_t token = sequence.start + ancestry.on_path(step);
      const KeySlice key = place.load_keys(heads.row(journal.key(key_head, token), kKey));
      const Quad u = place.load_values(heads.row(journal.update(place.head, token), kValue));
      float* gates = journal.decay(place.head, token);
      const KeySlice decay =
          options.per_channel_gate ? place.load_keys(heads.row(gates, kKey)) : repeated(*gates);
      if (appends) {
        log().append(logged + step, decay, key, u);
      } else {
        patch.decay(decay);
        patch.write(key, u);
      }
    }
    if (appends) return log().set_count(logged + depth);
    store_patch<true>(patch, place, args.state_out, sequence.write_slot);
  }

 private:
  // As far as a log could hold it. The state's loads then need not wait for the block's own trace.
  GDN_DEVICE static int path_length(const Journal& journal, const Sequence& sequence, int token) {
    int length = 0;
    for (; token >= 0 && length <= GDN_MAX_DEFERRED; ++length) {
      token = journal.parent(sequence.start + token);
    }
    return length;
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
