// Turns one call into launches. Each sequence's own length decides on the device which kernel takes
// it, so the host leaves out only what no sequence within the call's bounds can need.
#pragma once

#include "gpu/check/check.hpp"
#include "gpu/chunked/launch.hpp"
#include "gpu/decode/launch.hpp"
#include "gpu/layer/convolve.hpp"
#include "gpu/layer/finish.hpp"
#include "gpu/recurrent/commit.hpp"
#include "gpu/recurrent/recurrent.hpp"

namespace gdn::gpu::GDN_PLATFORM {

template <class Runtime>
class Launcher {
 public:
  static const char* launch(const Problem& problem, Lengths chunked, const Launch& launch) {
    Launcher launcher(problem, chunked, launch);
    if (launcher.queue_.error == nullptr) launcher.launch_all();
    return launcher.queue_.error;
  }

 private:
  Launcher(const Problem& problem, Lengths chunked, const Launch& launch)
      : problem_(problem),
        options_(problem.options),
        tuning_(launch.tuning),
        status_word_(launch.status_word),
        queue_{launch.stream},
        workspace_(launch.workspace, options_, tuning_, chunked, problem.limits(1), has_trees()),
        schedule_(workspace_.schedule) {}

  [[nodiscard]] bool has_trees() const {
    return problem_.parent_ids && problem_.operation.runs_recurrence;
  }

  void launch_all() {
    switch (problem_.operation.id) {
      case GDN_OPERATION_RUN:
      case GDN_OPERATION_VERIFY:
      case GDN_OPERATION_COPY_STATES:  // as sequences without tokens
        return layer();
      case GDN_OPERATION_COMMIT:
        return commit();
      case GDN_OPERATION_BACKWARD:  // refused before it gets here
        return;
      case GDN_OPERATION_CONVOLVE:
        return convolve();
      case GDN_OPERATION_NORMALIZE:
        schedule_.entries = nullptr;
        return finish({Passes::single(problem_.tokens).at(0), false}, problem_.v, problem_.longest,
                      false);
    }
  }

  void layer() {
    Arena arena = workspace_.rest;
    const RecurrentRoom room(arena, options_, tuning_, problem_.limits(1), has_trees());
    const bool some_chunked = workspace_.chunked_sizes.scans > 0;
    if (some_chunked && !queue_.device.has_matrix_units) {
      queue_.error = "the plan was made for a GPU with matrix units, and the current one has none";
      return;
    }
    const bool self_checked = !some_chunked && room.passes.count() == 1 && !problem_.has_drafts() &&
                              problem_.snapshot_count == 0 && problem_.sequences > 0 &&
                              problem_.sequences <= tuning_.self_checked_sequences;
    if (!self_checked) check();
    if (problem_.sequences == 0) return;  // it is all padding
    if (!some_chunked && room.passes.count() == 1 && is_plain_decode(problem_)) {
      const PatchShape shape = decode_shape(problem_, queue_.device, tuning_);
      return launch_decode(queue_, problem_, shape, self_check(self_checked, shape),
                           problem_.normalizes() ? room.unnormalized : Tensor{});
    }
    if (some_chunked) ChunkedLauncher<Runtime>(queue_, problem_, tuning_, workspace_).run();
    if (!problem_.cu_seqlens && schedule_.takes_chunks(problem_.longest)) return write_histories();

    const Lengths chunked = schedule_.chunked;
    const int64_t longest = problem_.longest <= chunked.longest
                                ? lesser(problem_.longest, chunked.shortest - 1)
                                : problem_.longest;
    for (int64_t index = 0; index < room.passes.count(); ++index) {
      const TokenPass tokens = {room.passes.at(index), has_trees()};
      recur(room, tokens, self_checked);
      finish(tokens, room.unnormalized, problem_.normalizes() ? longest : 0,
             index + 1 == room.passes.count());
    }
  }

  void commit() {
    check();
    const CommitArguments args = {options_,          schedule_.entries,
                                  problem_.journal,  problem_.last_accepted,
                                  problem_.state_in, problem_.state_out};
    if (problem_.state_out) queue_.template run<CommitKernel>(args, args.grid(problem_.sequences));
    write_histories();
  }

  void convolve() {
    schedule_.chunked = {};
    check();
    const int64_t records = ChunkBounds(schedule_.chunked, problem_.limits(1)).chunks;
    const ConvolveArguments args = {
        Source(problem_),
        problem_,
        {schedule_, Passes::single(records).at(0), {}},
        {problem_.conv[kQuery].output, problem_.conv[kKey].output, problem_.conv[kValue].output}};
    queue_.template run<ConvolveKernel>(args, args.grid(records));
    write_histories();
  }

  void check() {
    const CheckKernel::Arguments args = {
        .options = options_,
        .rules = {problem_, status_word_},
        .snapshots = {problem_, workspace_.links},
        .parents = problem_,
        .journal = JournalIndex(problem_),
        .schedule = schedule_,
        .orders = workspace_.orders,
        .task_counts = workspace_.task_counts,
        .passes = workspace_.chunked_sizes.passes.count(),
        .outputs = {problem_.conv[kQuery].output, problem_.conv[kKey].output,
                    problem_.o ? problem_.o : problem_.conv[kValue].output},
        .padding_blocks = Padding::blocks(problem_, queue_.device)};
    queue_.template run<CheckKernel>(args, CheckKernel::grid(args));
  }

  [[nodiscard]] SelfCheck self_check(bool needed, const PatchShape& shape) const {
    return {{problem_, status_word_},
            schedule_.entries,
            needed,
            problem_.o,
            shape.blocks(problem_.sequences, options_),
            needed ? Padding::blocks(problem_, queue_.device) : 0};
  }

  void recur(const RecurrentRoom& room, const TokenPass& tokens, bool self_checked) {
    const PatchShape shape(Heads::of<kAnyDim>(options_));
    const RecurrentArguments args = {.source = Source(problem_),
                                     .check = self_check(self_checked, shape),
                                     .chunked = schedule_.chunked,
                                     .tokens = tokens,
                                     .state_in = problem_.state_in,
                                     .state_out = problem_.state_out,
                                     .kept = room.kept,
                                     .o = problem_.normalizes() ? room.unnormalized : problem_.o,
                                     .first_output = problem_.normalizes() ? tokens.pass.first : 0,
                                     .parents = problem_,
                                     .orders = workspace_.orders,
                                     .fork_levels = room.fork_levels,
                                     .snapshot_list = problem_,
                                     .links = workspace_.links,
                                     .snapshots = problem_.snapshots,
                                     .journal = new_journal(problem_)};
    const Grid grid = {args.check.blocks(), shape.threads, RecurrentShared::bytes(options_, shape)};
    if (!args.suits_fixed_heads()) {
      queue_.template run<RecurrentKernel<kAnyDim, true>>(args, grid);
    } else if (problem_.has_compact_states()) {
      queue_.template run<RecurrentKernel<kFixedDim, true>>(args, grid);
    } else {
      queue_.template run<RecurrentKernel<kFixedDim, false>>(args, grid);
    }
  }

  // The norm of sequences of up to `longest` tokens that do not take chunks, if that is not 0.
  void finish(const TokenPass& tokens, const Tensor& unnormalized, int64_t longest,
              bool with_histories) {
    if (problem_.sequences == 0) return;
    const int64_t to_fill = pieces(int64_t{tuning_.looping_blocks} * queue_.device.multiprocessors,
                                   problem_.sequences * options_.value_heads);
    const auto strips =
        static_cast<int>(lesser(pieces<int64_t>(greater<int64_t>(longest, 0), kChunk), to_fill));
    const FinishArguments args = {options_,
                                  schedule_,
                                  problem_.longest,
                                  tokens,
                                  {problem_, unnormalized},
                                  strips,
                                  {problem_, workspace_.links}};
    queue_.template run<FinishKernel>(args, args.grid(with_histories));
  }

  void write_histories() { finish({}, {}, 0, true); }

  const Problem& problem_;
  const Options& options_;
  const GpuTuning& tuning_;
  int32_t* status_word_;
  Queue<Runtime> queue_;
  Workspace workspace_;
  Schedule schedule_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
