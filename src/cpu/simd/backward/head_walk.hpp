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
          state_floats(backward_state_floats(options)),
          states(arena.take<float>((kChunks + 1) * state_floats)) {}

    IoBuffers* io;
    TapBuffers taps;
    BackwardForm::Buffers* form;
    ChunkGradients* gradients;
    Chunk* chunks;
    Rows d_key_query;  // of the segment, summed over the group's heads
    size_t state_floats;
    float* states;  // in the vk layout: that before each chunk, and a gradient
  };

  HeadWalk(const Problem& problem, const Task& task, const Scratch& scratch)
      : problem_(problem),
        task_(task),
        scratch_(scratch),
        buffers_(*scratch.io),
        inputs_(problem, task, buffers_, scratch.taps),
        io_(problem, task, buffers_),
        form_(problem.options, buffers_, *scratch.form),
        key_dim_(padded(problem.options.key_dim)),
        columns_(padded(task.columns)) {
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

  void copy(State to, State from) const { copy_state(to, from, key_dim_, columns_); }

  // Takes the state past a segment that is not the sequence's last.
  void advance(int64_t segment, State state) const {
    for (int c = 0; c < kChunks; ++c) {
      const int64_t first = first_token(segment, c);
      load_chunk(first, scratch_.chunks[0]);
      expect(BackwardForm::kForwardWork, [&] { io_.prefetch_inputs(first + kChunkTokens); });
      form_.forwards(scratch_.chunks[0], state, true);
    }
  }

  // Takes the gradient of the state to before a segment, with the bits that `differentiate` gives.
  void retreat(int64_t segment, State d_state) const {
    for (int c = chunks_in(segment) - 1; c >= 0; --c) {
      const int64_t first = first_token(segment, c);
      load_chunk(first, scratch_.chunks[0]);
      io_.load_d_o(first, *scratch_.gradients);
      expect(BackwardForm::kBackwardWork, [&] {
        io_.prefetch_inputs(first - kChunkTokens);
        io_.prefetch_d_o(first - kChunkTokens);
      });
      form_.solve_backwards(scratch_.chunks[0], d_state, *scratch_.gradients);
      form_.step_back(d_state, *scratch_.gradients);
    }
  }

  // All of a segment's gradients. It uses up `state`, which is that before the segment, and takes
  // `d_state` from after it to before it. A group's heads have to come in order.
  void differentiate(int64_t segment, State state, State d_state, GateSums sums) const {
    const int chunks = chunks_in(segment);
    for (int c = 0; c < chunks; ++c) {
      const int64_t first = first_token(segment, c);
      const bool last = c == chunks - 1;
      load_chunk(first, scratch_.chunks[c]);
      expect(BackwardForm::kForwardWork / (last ? 2 : 1),
             [&] { last ? io_.prefetch_d_o(first) : io_.prefetch_inputs(first + kChunkTokens); });
      transpose_state(state, transposed(c), key_dim_, columns_);
      form_.forwards(scratch_.chunks[c], state, !last);
    }

    ChunkGradients& gradients = *scratch_.gradients;
    for (int c = chunks - 1; c >= 0; --c) {
      const int64_t first = first_token(segment, c);
      const Rows d_key_query = scratch_.d_key_query + 2 * c * kChunkTokens;
      for (int row = 0; task_.first_member == 0 && row < 2 * kChunkTokens; ++row) {
        fill_row(d_key_query[row], key_dim_, 0);
      }
      io_.load_d_o(first, gradients);
      expect(2 * BackwardForm::kBackwardWork, [&] {
        io_.prefetch_outputs(first);
        if (c > 0) io_.prefetch_d_o(first - kChunkTokens);
      });
      form_.solve_backwards(scratch_.chunks[c], d_state, gradients);
      transpose_state(d_state, transposed(kChunks), key_dim_, columns_);
      form_.differentiate(scratch_.chunks[c], transposed(c), transposed(kChunks), gradients,
                          d_key_query);
      form_.step_back(d_state, gradients);
      io_.store(first, gradients, d_key_query, sums);
    }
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

  [[nodiscard]] State transposed(int index) const {
    return {scratch_.states + index * scratch_.state_floats, state_pitch(key_dim_)};
  }

  void load_chunk(int64_t first, Chunk& chunk) const {
    inputs_.load_keys(first, io_.tokens_from(first));
    inputs_.load_values(0, first, false);
    form_.take_tile(chunk);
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
};

}  // namespace gdn::cpu::GDN_ISA
