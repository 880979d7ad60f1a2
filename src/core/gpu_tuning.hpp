// Every choice that trades one speed on a GPU for another. GDNKIT_GPU_TUNING overrides them for the
// plans that are made while it is set. The defaults follow from instruction counts.
#pragma once

#include <cstdint>

namespace gdn {

struct GpuTuning {
  // ---- These decide a sequence's arithmetic, and so its bits. ----

  // Tokens. 12 keeps a draft tree of 16 on the chunked kernel, which replays no ancestors.
  int32_t chunked_from = 12;
  // Splitting a sequence more than doubles its work, so it pays only if it would leave most of the
  // card idle: if its heads need at most `split_warps` scanning warps. It is then cut into as many
  // segments as occupy `card_warps`, within the bounds on their chunks, or left whole if that gives
  // fewer than `fewest_segments`.
  int32_t split_warps = 64;
  int32_t card_warps = 512;
  int32_t shortest_segment = 32;
  int32_t longest_segment = 128;
  int32_t fewest_segments = 4;

  // ---- These change no bit. ----

  // The intermediates of one pass. Less may stay in the second-level cache, and takes more
  // launches.
  int32_t pass_kib = 384 << 10;
  // In a block of the scan. 0: two while there are multiprocessors to spare, else as many as fit.
  int32_t scanning_warps = 0;
  int32_t output_warps = 1;  // whether such narrow blocks leave the outputs to warps of their own
  int32_t chunks_ahead = 2;  // that the scan fetches, if shared memory has the room
  // For each multiprocessor, in launches that know only a bound on their work and loop over it.
  int32_t looping_blocks = 8;
  // Value columns in a block of the decode. 0: the most that still give over half of the
  // multiprocessors a block.
  int32_t decode_values = 0;
  // Up to so many sequences, each block of a decode checks the indices itself, and saves a launch.
  int32_t self_checked_sequences = 1024;
};

struct TuningField {
  const char* name;
  int32_t GpuTuning::*member;
  int32_t low, high;
};

inline constexpr TuningField kTuningFields[] = {
    {"chunked_from", &GpuTuning::chunked_from, 2, 1 << 20},
    {"split_warps", &GpuTuning::split_warps, 0, 1 << 15},
    {"card_warps", &GpuTuning::card_warps, 1, 1 << 15},
    {"shortest_segment", &GpuTuning::shortest_segment, 1, 1 << 15},
    {"longest_segment", &GpuTuning::longest_segment, 1, 1 << 15},
    {"fewest_segments", &GpuTuning::fewest_segments, 2, 1 << 15},
    {"pass_kib", &GpuTuning::pass_kib, 1, 1 << 24},
    {"scanning_warps", &GpuTuning::scanning_warps, 0, 4},
    {"output_warps", &GpuTuning::output_warps, 0, 1},
    {"chunks_ahead", &GpuTuning::chunks_ahead, 0, 2},
    {"looping_blocks", &GpuTuning::looping_blocks, 1, 1 << 10},
    {"decode_values", &GpuTuning::decode_values, 0, 64},
    {"self_checked_sequences", &GpuTuning::self_checked_sequences, 0, INT32_MAX},
};

}  // namespace gdn
