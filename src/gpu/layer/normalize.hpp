// o = RMSNorm(source) norm_weight activation(z). A block takes one head of up to a chunk of tokens.
#pragma once

#include "gpu/chunked/rows.hpp"
#include "gpu/chunked/tasks.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// Sums a row's squares slab by slab, in the one order that every kernel has to keep.
class MeanSquare {
 public:
  GDN_DEVICE void add(const RowSlice& x) {
    RowPlace::for_each(
        [&](int run, int i) { squares_[0] = fma(x[run][i], x[run][i], squares_[0]); });
  }

  // The whole subwarp has to call it.
  [[nodiscard]] GDN_DEVICE float inverse_root(int values, double epsilon) const {
    return inverse_sqrt(RowPlace::row_lanes().sum(squares_)[0] / values +
                        static_cast<float>(epsilon));
  }

 private:
  Floats<1> squares_ = {};
};

struct GatedNorm {
  Tensor source, z, weight, o;

  GatedNorm(const Problem& problem, const Tensor& from)
      : source(from), z(problem.z), weight(problem.norm_weight), o(problem.o) {}

  [[nodiscard]] bool has_packed_rows() const {
    using GDN_PLATFORM::has_packed_rows;
    return has_packed_rows(source) && has_packed_rows(z) && has_packed_rows(weight) &&
           has_packed_rows(o);
  }

  // `count` tokens from `start`, whose rows in the source begin at `source_row`.
  GDN_DEVICE void apply(int64_t sequence, int64_t start, int count, int64_t source_row, int head,
                        const Options& options, Heads heads, const Block& block) const {
    const RowPlace place = {block.thread};
    if ((place.row() & ~7) >= count) return;  // its whole subwarp
    const Plane inputs = heads.rows(source, kValue, sequence, source_row, count, head);
    const Plane gates = heads.rows(z, kValue, sequence, start, count, head);
    const int line = place.first_channel(0) * RowPlace::kRuns;
    if (gates.holds(place.row(), line)) prefetch(gates.at(place.row(), line));

    RowSlice x;
    MeanSquare squares;
    GDN_NO_UNROLL
    for (int column = 0; column < heads.value_dim; column += kSlab) {
      x = place.load(inputs, place.row(), column);
      squares.add(x);
    }
    const float factor = squares.inverse_root(heads.value_dim, options.norm_eps);

    GDN_NO_UNROLL
    for (int column = 0; column < heads.value_dim; column += kSlab) {
      if (heads.value_dim > kSlab) x = place.load(inputs, place.row(), column);
      const RowSlice scale = place.load(heads.rows(weight, kValue, 0, 0, 1, head), 0, column);
      RowPlace::for_each([&](int run, int i) { x[run][i] = x[run][i] * factor * scale[run][i]; });
      const RowSlice gate =
          activated(place.load(gates, place.row(), column), options.norm_activation);
      RowPlace::for_each([&](int run, int i) { x[run][i] *= gate[run][i]; });
      place.store(heads.rows(o, kValue, sequence, start, count, head), x, column);
    }
  }
};

struct NormalizeChunksArguments {
  Options options;
  GatedNorm norm;
  ChunkPass chunks;

  [[nodiscard]] Grid grid(int64_t records) const {
    return {records * options.value_heads, kRowThreads};
  }
  [[nodiscard]] bool suits_fixed_heads() const {
    return has_fixed_heads(options) && norm.has_packed_rows();
  }
};

// Ends a pass of the chunked kernel.
template <int kDim>
struct NormalizeChunksKernel {
  using Arguments = NormalizeChunksArguments;
  static constexpr int kMaxThreads = kRowThreads;
  static constexpr int kMinBlocks = kDim == kAnyDim ? 3 : 4;

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const auto [record, head] = divide(block.index, args.options.value_heads);
    const Chunk chunk = args.chunks.chunk(record);
    args.norm.apply(chunk.sequence, chunk.start, chunk.length, record * kChunk, head, args.options,
                    Heads::of<kDim>(args.options), block);
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
