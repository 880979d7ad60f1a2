// Replays the accepted path from the journal: one read and one write of the state.
#pragma once

#include "core/journal.hpp"
#include "gpu/recurrent/ancestry.hpp"
#include "gpu/recurrent/patch.hpp"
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
    Patch patch;
    patch.load(place, args.state_in, sequence.read_slot);
    const int depth = ancestry.trace(block, accepted, [](int) { return false; });

    const int key_head = key_head_of(options, place.head);
    for (int step = 0; step < depth; ++step) {
      const int64_t token = sequence.start + ancestry.on_path(step);
      const KeySlice key = place.load_keys(heads.row(journal.key(key_head, token), kKey));
      const Quad u = place.load_values(heads.row(journal.update(place.head, token), kValue));
      float* decay = journal.decay(place.head, token);
      patch.decay(options.per_channel_gate ? place.load_keys(heads.row(decay, kKey))
                                           : repeated(*decay));
      patch.write(key, u);
    }
    patch.store(place, args.state_out, sequence.write_slot);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
