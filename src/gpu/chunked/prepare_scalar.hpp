// Prepares every chunk at once, for scalar gates. A block takes one chunk of one key head: it packs
// q and k into tiles, multiplies them once, and writes the record of each value head in the group.
#pragma once

#include "gpu/chunked/head_record.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class PrepareScalarKernel {
 public:
  static constexpr int kMaxThreads = kPrepareThreads;
  static constexpr int kMinBlocks = 4;

  // After the common scratch, shared memory holds the tiles first and the subwarps' scratch later.
  static Grid grid(const Job& job, int64_t chunks) {
    const int subwarps = lesser(+kSubwarps, job.problem.options.group_size());
    const int rest =
        greater<int>(job.store.format.key_record_bytes(), subwarps * sizeof(HeadScratch));
    return {chunks * job.store.key_owners, kMaxThreads, int{sizeof(ChunkScratch)} + rest};
  }

  template <class Arch>
  GDN_DEVICE static void run(const Job& job, const Block& block) {
    const ChunkView chunk(job, block);
    if (chunk.length() == 0) return;
    pack_rows(chunk);
    barrier();
    multiply_rows<Arch>(chunk);
    barrier();
    write_head_records(chunk);
  }

 private:
  static constexpr int kSubwarps = kMaxThreads / kSubwarp;

  GDN_DEVICE static ChunkScratch& scratch(const ChunkView& chunk) {
    return chunk.block.shared_as<ChunkScratch>();
  }
  GDN_DEVICE static std::byte* after_scratch(const ChunkView& chunk) {
    return chunk.block.shared + sizeof(ChunkScratch);
  }
  GDN_DEVICE static uint16_t* shared_matrix(const ChunkView& chunk, Qkv qkv) {
    return chunk.job.store.format.matrix(after_scratch(chunk), matrix_of(qkv));
  }
  GDN_DEVICE static KeyMatrix matrix_of(Qkv qkv) { return qkv == kQuery ? kQueries : kReadKeys; }

  // The rows are stored as they come, with their norms apart, so bf16 inputs lose nothing.
  GDN_DEVICE static void pack_rows(const ChunkView& chunk) {
    const Problem& problem = chunk.job.problem;
    const RowSlice query = chunk.load_row(problem.q, chunk.owner);
    RowSlice key = chunk.load_row(problem.k, chunk.owner);
    chunk.trace_tokens(scratch(chunk));
    pack_row(chunk, kQuery, query, chunk.norm_of(kQuery, query));
    float key_norm = chunk.norm_of(kKey, key);
    if (!ChunkView::is_finite(key)) {  // the norm reaches only the tokens that depend on it
      key = {};
      key_norm = not_a_number();
    }
    pack_row(chunk, kKey, key, key_norm);
    if (chunk.job.writes_journal()) chunk.journal_keys(chunk.owner, scaled(key, key_norm));
  }

  GDN_DEVICE static void pack_row(const ChunkView& chunk, Qkv qkv, const RowSlice& row,
                                  float norm) {
    chunk.store_row(chunk.matrix(matrix_of(qkv)), row);
    chunk.store_row(shared_matrix(chunk, qkv), row);
    if (chunk.leads_row()) scratch(chunk).norm[qkv][chunk.row()] = norm;
  }

  // The warps share out the lower triangles of Q K^T and K K^T.
  template <class Arch>
  GDN_DEVICE static void multiply_rows(const ChunkView& chunk) {
    static_assert(kChunkTiles == 2);
    const ChunkFormat& format = chunk.job.store.format;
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
    const Options& options = chunk.job.problem.options;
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
