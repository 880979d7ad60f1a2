// Takes one value head of one sequence, or some of its columns, through a segment.
#pragma once

#include "cpu/simd/backward/gradient_io.hpp"

namespace gdn::cpu::GDN_ISA {

class HeadWalk {
 public:
  static constexpr int kChunks = kSegmentTokens / kChunkTokens;
  static_assert(kChunks * kChunkTokens == kSegmentTokens);

  struct Scratch {
    Scratch(Arena& arena, const Options& options)
        : io(arena.take<IoBuffers>()),
          taps(arena, options),
          form(arena.take<BackwardForm::Buffers>()),
          gradients(arena.take<ChunkGradients>()),
          chunks(arena.take<Chunk>(kChunks)),
          d_key_query(arena.take<float[kPitch]>(2 * kSegmentTokens)),
          residuals(arena.take<float>(kSegmentTokens * state_pitch(options.value_dim))),
          state_floats(backward_state_floats(options)),
          states(arena.take<float>(kChunks * state_floats)) {}

    IoBuffers* io;
    TapBuffers taps;
    BackwardForm::Buffers* form;
    ChunkGradients* gradients;
    Chunk* chunks;
    Rows d_key_query;  // of the segment, summed over the group's heads
    float* residuals;  // of a sequence's last segment
    size_t state_floats;
    float* states;  // a spare one, then that before each chunk but the first
  };

  // `has_keys`: the walk before it took another head of the group through the same segment.
  HeadWalk(const Problem& problem, const Task& task, const Scratch& scratch, bool has_keys)
      : problem_(problem),
        task_(task),
        scratch_(scratch),
        buffers_(*scratch.io),
        inputs_(problem, task, buffers_, scratch.taps),
        io_(problem, task, buffers_),
        form_(problem.options, buffers_, *scratch.form),
        key_dim_(padded(problem.options.key_dim)),
        columns_(padded(task.columns)),
        has_keys_(has_keys) {
    buffers_.tile.key_dim = key_dim_;
    buffers_.tile.columns = columns_;
  }

  [[nodiscard]] int head() const { return inputs_.head(0); }

  // A slot of -1 gives zeros.
  void load(const Tensor& states, int64_t slot, State to) const {
    Task reading = task_;
    reading.sequence.read_slot = slot;
    static_cast<void>(states_of(reading).incoming(states, head(), to, false));
  }

  void save(const Tensor& states, int64_t slot, State from) const {
    states_of(task_).save(states, slot, head(), from);
  }

  void copy(State to, State from) const {
    for (int i = 0; i < key_dim_; ++i) copy_row(to.row(i), from.row(i), columns_);
  }

  // From the state before a segment that is not the sequence's last: that after it, and its
  // tokens' residuals.
  void advance(int64_t segment, State from, State to, Matrix residuals) const {
    const Needs needs{.keys = !has_keys_, .queries = false, .values = true};
    for (int c = 0; c < kChunks; ++c) {
      const bool last = c == kChunks - 1;
      Chunk& chunk = load_chunk(segment, c, residuals, needs);
      expect(BackwardForm::kForwardWork, [&] {
        if (last) return prefetch_next_walk(segment, segment + 1, needs);
        io_.prefetch_inputs(first_token(segment, c + 1), needs);
        prefetch_rows(residuals, (c + 1) * kChunkTokens, kChunkTokens);
      });
      form_.forwards(chunk, c == 0 ? from : own(0), last ? to : own(0));
    }
  }

  // Takes the gradient of the state to before a segment, with the bits that `differentiate` gives.
  void retreat(int64_t segment, State d_state) const {
    const Needs needs{.keys = true, .queries = true, .values = false};
    for (int c = chunks_in(segment) - 1; c >= 0; --c) {
      const int64_t first = first_token(segment, c);
      const Chunk& chunk = load_chunk(segment, c, {}, needs);
      io_.load_d_o(first, *scratch_.gradients);
      expect(BackwardForm::kBackwardWork, [&] {
        io_.prefetch_inputs(first - kChunkTokens, needs);
        io_.prefetch_d_o(first - kChunkTokens);
      });
      form_.backwards(chunk, d_state, d_state, *scratch_.gradients);
    }
  }

  // All of a segment's gradients, from the state before it and what `advance` found, or null. It
  // takes `d_state` from after the segment to before it. A group's heads have to come in order.
  // `upcoming` is the state that the next walk starts from, if that is known.
  void differentiate(int64_t segment, State state, Matrix residuals, State d_state, GateSums sums,
                     State upcoming) const {
    const bool known = residuals.data != nullptr;
    if (!known) residuals = {scratch_.residuals, state_pitch(task_.columns)};
    const Needs needs{.keys = !has_keys_, .queries = true, .values = !known};
    const int chunks = chunks_in(segment);
    const auto before = [&](int c) { return c == 0 ? state : own(c); };
    for (int c = 0; c < chunks; ++c) {
      const bool last = c == chunks - 1;
      Chunk& chunk = load_chunk(segment, c, residuals, needs);
      expect(BackwardForm::kForwardWork / (known || last ? 2 : 1), [&] {
        if (last) return io_.prefetch_d_o(first_token(segment, c));
        io_.prefetch_inputs(first_token(segment, c + 1), needs);
        prefetch_rows(residuals, (c + 1) * kChunkTokens, kChunkTokens);
      });
      const State after = last ? State{} : own(c + 1);
      known ? form_.replay(chunk, before(c), after) : form_.forwards(chunk, before(c), after);
    }

    ChunkGradients& gradients = *scratch_.gradients;
    State d_after = d_state;
    State d_before = own(0);
    for (int c = chunks - 1; c >= 0; --c, std::swap(d_after, d_before)) {
      const int64_t first = first_token(segment, c);
      const Rows d_key_query = scratch_.d_key_query + 2 * c * kChunkTokens;
      for (int row = 0; task_.first_member == 0 && row < 2 * kChunkTokens; ++row) {
        fill_row(d_key_query[row], key_dim_, 0);
      }
      io_.load_d_o(first, gradients);
      expect(2 * BackwardForm::kBackwardWork, [&] {
        io_.prefetch_outputs(first);
        if (const State next = c > 0 ? before(c - 1) : upcoming; next.data != nullptr) {
          prefetch_rows(next, 0, key_dim_);
        }
        if (c > 0) return io_.prefetch_d_o(first - kChunkTokens);
        prefetch_next_walk(segment, segment - 1, {.keys = true, .queries = true, .values = false});
      });
      form_.backwards(scratch_.chunks[c], d_after, d_before, gradients);
      form_.differentiate(scratch_.chunks[c], before(c), d_after, gradients, d_key_query);
      io_.store(first, gradients, d_key_query, sums);
    }
    if (d_after.data != d_state.data) copy(d_state, d_after);
  }

 private:
  static int64_t first_token(int64_t segment, int chunk) {
    return segment * kSegmentTokens + int64_t{chunk} * kChunkTokens;
  }

  [[nodiscard]] int chunks_in(int64_t segment) const {
    const int64_t tokens = task_.sequence.length - first_token(segment, 0);
    return static_cast<int>(std::min<int64_t>(kChunks, (tokens + kChunkTokens - 1) / kChunkTokens));
  }

  [[nodiscard]] States states_of(const Task& task) const {
    return {problem_.options, task, GDN_STATE_LAYOUT_KV, buffers_};
  }

  [[nodiscard]] State own(int index) const {
    return {scratch_.states + index * scratch_.state_floats, state_pitch(task_.columns)};
  }

  Chunk& load_chunk(int64_t segment, int index, Matrix residuals, Needs needs) const {
    Chunk& chunk = scratch_.chunks[index];
    const int64_t first = first_token(segment, index);
    const int tokens = buffers_.tile.tokens = io_.tokens_from(first);
    if (needs.keys) {
      needs.queries ? inputs_.load_keys(first, tokens) : inputs_.load_keys<false>(first, tokens);
      form_.take_keys(chunk, needs.queries);
    }
    needs.values ? inputs_.load_values(0, first, false) : inputs_.load_gates(head(), first, false);
    form_.take_gates(chunk);
    chunk.residual = {residuals.row(index * kChunkTokens), residuals.pitch};
    return chunk;
  }

  void prefetch_rows(Matrix matrix, int first, int rows) const {
    buffers_.prefetcher.set_state(reinterpret_cast<const std::byte*>(matrix.row(first)),
                                  rows * matrix.pitch * int64_t{sizeof(float)});
  }

  // It is of the group's next head, or of its first in another segment.
  void prefetch_next_walk(int64_t segment, int64_t other_segment, Needs needs) const {
    Task next = task_;
    next.first_member = task_.closes_group ? 0 : task_.first_member + 1;
    needs.keys = task_.closes_group;
    GradientIo(problem_, next, buffers_)
        .prefetch_inputs(first_token(task_.closes_group ? other_segment : segment, 0), needs);
  }

  // Fetches what `list` names during this much work on each element of the state.
  template <class List>
  void expect(int work, const List& list) const {
    buffers_.prefetcher.clear();
    list();
    buffers_.prefetcher.pace(int64_t{work} * key_dim_ * columns_ / kLanes);
  }

  const Problem& problem_;
  const Task& task_;
  const Scratch& scratch_;
  IoBuffers& buffers_;
  TaskIo inputs_;
  GradientIo io_;
  BackwardForm form_;
  int key_dim_, columns_;
  bool has_keys_;
};

}  // namespace gdn::cpu::GDN_ISA
