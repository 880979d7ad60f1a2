// The recurrence token by token in fp32, for drafts, `reproducible` and any shape.
// A block keeps some value columns of one head's state in registers from first token to last.
#pragma once

#include "gpu/recurrent/compact_patch.hpp"
#include "gpu/recurrent/staging.hpp"
#include "gpu/recurrent/tree_walk.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// The staged tokens follow it.
struct RecurrentShared {
  Ancestry ancestry;
  SelfCheck::Room check;

  static int bytes(const Options& options, const PatchShape& shape) {
    return int{sizeof(RecurrentShared)} +
           kStagedTokens * StagedLayout(options, shape).size * int{sizeof(float)};
  }
};

template <bool kCompact>
class RecurrentWalk {
 public:
  GDN_DEVICE RecurrentWalk(const RecurrentArguments& args, const Block& block,
                           const PatchPlace& place, const Sequence& sequence)
      : args_(args),
        block_(block),
        place_(place),
        sequence_(sequence),
        ancestry_(block.shared_as<RecurrentShared>().ancestry),
        staging_(args, block, place, sequence,
                 reinterpret_cast<float*>(block.shared + sizeof(RecurrentShared))) {}

  // A chain's stretch is a single path.
  GDN_DEVICE void run() {
    if (is_tree()) {
      ancestry_.load(block_, sequence_.length,
                     [&](int t) { return args_.parents.parent(sequence_, t); });
    } else if constexpr (kCompact) {
      first_entry_ = appendable_log(place_, args_.state_in, args_.state_out, sequence_);
      if (first_entry_ >= 0 && !log().holds(first_entry_ + sequence_.length)) first_entry_ = -1;
    }
    int position = 0;
    do {
      const Path path = is_tree() ? tree().path_from(position, block_, ancestry_)
                                  : Path{stretch().end - stretch().begin, 0, 0, -1};
      load_before(path);
      walk(path);
      store_after(path);
      position = is_tree() ? tree().position_after(path) : 0;
    } while (is_tree() && position < tree().finish());
  }

 private:
  [[nodiscard]] GDN_DEVICE bool is_tree() const {
    return args_.tokens.trees && sequence_.length > 0;
  }
  [[nodiscard]] GDN_DEVICE TreeWalk tree() const { return {args_, sequence_}; }
  [[nodiscard]] GDN_DEVICE Stretch stretch() const { return args_.tokens.stretch_of(sequence_); }

  [[nodiscard]] GDN_DEVICE bool appends() const { return kCompact && first_entry_ >= 0; }
  [[nodiscard]] GDN_DEVICE CompactPatch log() const {
    return {place_, args_.state_in, sequence_.read_slot};
  }

  GDN_DEVICE void load_before(const Path& path) {
    int64_t kept = tree().fork_slot(path.start_level);
    if (stretch().begin > 0) kept = args_.tokens.pass.carry_in();
    load_patch<kCompact>(patch_, place_, kept >= 0 ? args_.kept : args_.state_in,
                         kept >= 0 ? kept : sequence_.read_slot);
  }

  GDN_DEVICE void store_after(const Path& path) {
    const Tensor* to = &args_.state_out;
    int64_t slot = sequence_.write_slot;
    if (is_tree() && tree().ends_in_own_snapshot(path)) {
      to = &args_.snapshots;
      slot = sequence_.read_slot;
    } else if (is_tree() && !tree().ends_in_final_state(path)) {
      to = &args_.kept;
      slot = tree().fork_slot(tree().end_level(path));
    } else if (stretch().end < sequence_.length) {
      to = &args_.kept;
      slot = args_.tokens.pass.carry_out();
    } else if (appends()) {
      return log().set_count(first_entry_ + static_cast<int>(sequence_.length));
    }
    store_patch<kCompact>(patch_, place_, *to, slot);
  }

  GDN_DEVICE void walk(const Path& path) {
    for (int64_t done = 0; done < path.steps; done += kStagedTokens) {
      const auto count = static_cast<int>(lesser<int64_t>(kStagedTokens, path.steps - done));
      const int64_t first = stretch().begin + done;
      const auto position_at = [&](int i) {
        return args_.tokens.trees ? ancestry_.on_path(first + i) : first + i;
      };
      if (done > 0) barrier();
      staging_.fill(count, position_at);
      barrier();
      GDN_NO_UNROLL
      for (int i = 0; i < count; ++i) {
        const Quad u = patch_.step(staging_.decay(i), staging_.key(i), staging_.values(i),
                                   staging_.beta(i), place_.lanes);
        if (appends()) {
          log().append(first_entry_ + static_cast<int>(first) + i, staging_.decay(i),
                       staging_.key(i), u);
        }
        if (done + i >= path.replayed) emit(i, sequence_.start + position_at(i), u);
      }
    }
  }

  // o = S^T q, and what else the call wants of this token.
  GDN_DEVICE void emit(int i, int64_t token, const Quad& u) {
    const Heads& heads = place_.shape.heads;
    place_.store_values(
        heads.rows(args_.o, kValue, sequence_.index, token - args_.first_output, 1, place_.head),
        patch_.read(staging_.query(i), place_.lanes));
    if (args_.journal) {
      place_.store_values(heads.row(args_.journal.update(place_.head, token), kValue), u);
    }
    for (int32_t m = args_.links.first(token); m >= 0;
         m = as_global(args_.links.next_of_token)[m]) {
      if (m == tree().late_snapshot()) continue;
      store_patch<kCompact>(patch_, place_, args_.snapshots, args_.snapshot_list.snapshot_slot(m));
    }
  }

  const RecurrentArguments& args_;
  const Block& block_;
  const PatchPlace& place_;
  const Sequence& sequence_;
  Ancestry& ancestry_;
  Staging staging_;
  Patch patch_;
  int first_entry_ = -1;  // of the log that the chain goes to, if it does
};

// The code for compact slots would cost the fixed heads' kernel a block on each multiprocessor, so
// that one comes both with and without it.
template <int kDim, bool kCompact>
struct RecurrentKernel {
  using Arguments = RecurrentArguments;
  static constexpr int kMaxThreads = PatchShape::kMaxThreads;
  static constexpr int kMinBlocks = kCompact ? 2 : 3;

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const Options& options = args.source.options;
    const SelfCheck& check = args.check;
    if (check.zeroes_padding(options, block)) return;
    const PatchPlace place(PatchShape(Heads::of<kDim>(options)), options.value_heads,
                           options.state_layout, block);
    const Entry entry = check.open(place.sequence);
    auto& room = block.shared_as<RecurrentShared>().check;
    const bool served = check.needed ? check.settle(entry, check.survey(entry, block),
                                                    place.leads_sequence(), room, block)
                                     : entry.faults == 0;
    const Sequence& sequence = entry.sequence;
    if (!served || takes_chunks(args.chunked, sequence.length) || !args.tokens.takes(sequence))
      return;
    RecurrentWalk<kCompact>(args, block, place, sequence).run();
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
