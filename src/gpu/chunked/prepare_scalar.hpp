// Prepares every chunk at once, for scalar gates. A block takes one chunk of one key head: it packs
// q and k into tiles, multiplies them once, and writes the record of each value head in the group.
#pragma once

#include "gpu/chunked/head_record.hpp"

namespace gdn::gpu::GDN_PLATFORM {

template <int kDim>
class PrepareScalarKernel {
 public:
  using Arguments = PrepareArguments;
  static constexpr int kMaxThreads = kRowThreads;
  static constexpr int kMinBlocks = kDim == kAnyDim ? 3 : 4;

  // After the common scratch, it holds the tiles first and the subwarps' scratch later.
  static int scratch_bytes(const Arguments& args) {
    const int subwarps = lesser(+kSubwarps, args.source.options.group_size());
    return int{sizeof(ChunkScratch)} +
           greater<int>(args.store.format.key_record_bytes(), subwarps * sizeof(HeadScratch));
  }

  template <class Arch>
  GDN_DEVICE static void run(const Arguments& args, const Block& block) {
    const ChunkView chunk(args, block, Heads::of<kDim>(args.source.options), false);
    if (chunk.length() == 0) return;
    const Options& options = chunk.options;
    chunk.trace_tokens(scratch(chunk));
    chunk.read_inputs(
        chunk.owner, options.group_size(),
        [&](int member) { return options.value_head_of(chunk.owner, member); },
        [&](Qkv qkv, const RowSlice& row) { pack_row(chunk, qkv, row); });
    barrier();
    multiply_rows<Arch>(chunk);
    barrier();
    write_head_records(chunk);
  }

 private:
  static constexpr int kSubwarps = kMaxThreads / kSubwarp;

  GDN_DEVICE static ChunkScratch& scratch(const ChunkView& chunk) {
    return *reinterpret_cast<ChunkScratch*>(chunk.scratch());
  }
  GDN_DEVICE static std::byte* after_scratch(const ChunkView& chunk) {
    return chunk.scratch() + sizeof(ChunkScratch);
  }
  GDN_DEVICE static uint16_t* shared_matrix(const ChunkView& chunk, Qkv qkv) {
    return chunk.format.matrix(after_scratch(chunk), matrix_of(qkv));
  }
  GDN_DEVICE static KeyMatrix matrix_of(Qkv qkv) { return qkv == kQuery ? kQueries : kReadKeys; }

  // The rows are stored as they come, with their norms apart, so bf16 inputs lose nothing.
  GDN_DEVICE static void pack_row(const ChunkView& chunk, Qkv qkv, RowSlice row) {
    float norm = chunk.norm_of(qkv, row);
    if (qkv == kKey) {
      if (!ChunkView::is_finite(row)) {  // the norm reaches only the tokens that depend on it
        row = {};
        norm = not_a_number();
      }
      if (chunk.journals_keys()) chunk.journal_keys(chunk.owner, scaled(row, norm));
    }
    chunk.store_row(chunk.matrix(matrix_of(qkv)), row);
    chunk.store_row(shared_matrix(chunk, qkv), row);
    if (chunk.leads_row()) scratch(chunk).norm[qkv][chunk.row()] = norm;
  }

  // The warps share out the lower triangles of Q K^T and K K^T.
  template <class Arch>
  GDN_DEVICE static void multiply_rows(const ChunkView& chunk) {
    static_assert(kChunkTiles == 2);
    const ChunkFormat& format = chunk.format;
    const Tiles<Arch> tiles = {chunk.block.thread % Arch::kLanes};
    const int warp = warp_uniform(chunk.block.thread / Arch::kLanes);
    for (int task = warp; task < 6; task += kMaxThreads / Arch::kLanes) {
      const Qkv qkv = task % 2 == 0 ? kQuery : kKey;
      const int t_tile = task / 2 > 0 ? 1 : 0;
      const int s_tile = task / 2 > 1 ? 1 : 0;
      const auto tile_row = [&](Qkv of, int row) {
        return shared_matrix(chunk, of) +
               key_tile_offset(row, 0, format.key_tiles, format.key_parts);
      };
      const auto sums = dot_rows(tiles, format, tile_row(kKey, s_tile), tile_row(qkv, t_tile));
      GDN_UNROLL
      for (int i = 0; i < Arch::kSums; ++i) {
        const Position at = tiles.sum_at(i);
        scratch(chunk).gram[qkv][s_tile * kTile + at.row][t_tile * kTile + at.column] = sums[i];
      }
    }
  }

  template <class Arch>
  GDN_DEVICE static Floats<Arch::kSums> dot_rows(const Tiles<Arch>& tiles,
                                                 const ChunkFormat& format, const uint16_t* left,
                                                 const uint16_t* right) {
    Floats<Arch::kSums> sums = {};
    for (int j = 0; j < format.key_tiles; ++j) {
      const int at = key_tile_offset(0, j, format.key_tiles, format.key_parts);
      if (format.key_parts == 1) {
        tiles.multiply_add(sums, tiles.template load_left<1>(left + at),
                           tiles.template load_right<1>(right + at));
      } else {
        tiles.multiply_add(sums, tiles.template load_left<2>(left + at),
                           tiles.template load_right<2>(right + at));
      }
    }
    return sums;
  }

  GDN_DEVICE static void write_head_records(const ChunkView& chunk) {
    const Options& options = chunk.options;
    const int subwarp = chunk.block.thread / kSubwarp;
    GDN_NO_UNROLL
    for (int member = subwarp; member < options.group_size(); member += kSubwarps) {
      HeadScratch& own = reinterpret_cast<HeadScratch*>(after_scratch(chunk))[subwarp];
      HeadRecordWriter(chunk, scratch(chunk), own, options.value_head_of(chunk.owner, member))
          .write();
    }
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
