// gdn_convolve. A block takes one head of a chunk. In a layer, the kernels of the recurrence
// convolve what they read.
#pragma once

#include "gpu/layer/chunk_filter.hpp"

namespace gdn::gpu::GDN_PLATFORM {

struct ConvolveArguments {
  Source source;
  Parents parents;
  ChunkPass chunks;
  Tensor outputs[kQkvCount];

  [[nodiscard]] Grid grid(int64_t records) const {
    return {records * QkvHead::count(source.options), kRowThreads,
            ChunkFilter::shared_bytes(source.options)};
  }

  [[nodiscard]] bool suits_fixed_heads() const {
    return has_fixed_heads(source.options) && source.has_packed_rows() &&
           has_packed_rows(outputs[kQuery]) && has_packed_rows(outputs[kKey]) &&
           has_packed_rows(outputs[kValue]);
  }
};

template <int kDim>
struct ConvolveKernel {
  using Arguments = ConvolveArguments;
  static constexpr int kMaxThreads = kRowThreads;
  static constexpr int kMinBlocks = kDim == kAnyDim ? 3 : 4;

  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const Options& options = args.source.options;
    const Heads heads = Heads::of<kDim>(options);
    const auto [record, index] = divide(block.index, QkvHead::count(options));
    const QkvHead where = QkvHead::at(options, index);
    const Chunk chunk = args.chunks.chunk(record);
    if (chunk.length == 0) return;
    const ChunkFilter filter(args.source, args.parents, heads, chunk, block);
    GDN_NO_UNROLL
    for (int column = 0; column < heads.dim(where.qkv); column += kSlab) {
      const RowSlice x = filter.convolve(where, column, {});
      RowPlace{block.thread}.store(heads.rows(args.outputs[where.qkv], where.qkv, chunk.sequence,
                                              chunk.start, chunk.length, where.head),
                                   x, column);
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
