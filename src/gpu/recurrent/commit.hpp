// Replays the accepted path from the journal: one read and one write of the state.
#pragma once

#include "gpu/recurrent/ancestry.hpp"
#include "gpu/recurrent/patch.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct CommitKernel {
  static constexpr int kMaxThreads = PatchShape::kMaxThreads;
  static constexpr int kMinBlocks = 3;

  static Grid grid(const Job& job) {
    const PatchShape shape(job.problem.options);
    return {shape.blocks(job.problem), shape.threads, sizeof(Ancestry)};
  }

  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const Problem& problem = job.problem;
    const Options& options = problem.options;
    const PatchPlace place(options, block);
    const Entry entry = job.schedule.entries[place.sequence];
    const Sequence& sequence = entry.sequence;
    if (entry.faults != 0 || sequence.write_slot < 0) return;

    const Journal journal = Journal::open(problem.journal, options);
    const auto accepted = static_cast<int>(problem.last_accepted.index(sequence.index));
    auto& ancestry = block.shared_as<Ancestry>();
    ancestry.load(block, accepted + 1, [&](int t) { return journal.parent(sequence.start + t); });
    Patch patch;
    patch.load(options, place, problem.state_in, sequence.read_slot);
    const int depth = ancestry.trace(block, accepted, [](int) { return false; });

    const auto row = [](float* data, int columns) { return dense_plane(data, 1, columns); };
    const int key_head = options.key_head_of(place.head);
    for (int step = 0; step < depth; ++step) {
      const int64_t token = sequence.start + ancestry.on_path(step);
      const KeySlice key = place.load_keys(row(journal.key(key_head, token), options.key_dim));
      const Quad u = place.load_values(row(journal.update(place.head, token), options.value_dim));
      float* decay = journal.decay(place.head, token);
      patch.decay(options.per_channel_gate ? place.load_keys(row(decay, options.key_dim))
                                           : repeated(*decay));
      patch.write(key, u);
    }
    patch.store(options, place, problem.state_out, sequence.write_slot);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
