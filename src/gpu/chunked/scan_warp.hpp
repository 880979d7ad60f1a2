// What the two kinds of warp that multiply have in common: 16 value columns of the chunk in a
// stage.
//
// Every matrix is held transposed, with values along the rows. Each product's result is then the
// left operand of the next one without leaving the registers, and only right operands are loaded.
#pragma once

#include "gpu/chunked/stages.hpp"
#include "gpu/chunked/tiles.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// The template's arguments are the fields of the ChunkFormat.
template <class Arch, int kKeyTiles, int kKeyParts, int kParts>
struct ScanWarp {
  using Sums = typename Tiles<Arch>::Sums;
  using Left = typename Tiles<Arch>::template Operand<kParts>;
  using Tokens = Array<Sums, kChunkTiles>;  // values x tokens

  const ScanBlock& block;
  Tiles<Arch> tiles;
  int column;  // of the warp's values among the block's
  std::byte* stage = nullptr;
  uint32_t spoilt = 0;  // a bit for each token of the chunk whose results are not finite

  // sums_t += (tile j of the state) . (the same channels of row t of a matrix)
  GDN_DEVICE void add_reading(Tokens& sums, const Left& state, int j, KeyMatrix which) const {
    const uint16_t* rows = format().matrix(stage, which);
    GDN_UNROLL
    for (int t = 0; t < kChunkTiles; ++t) {
      const int at = key_tile_offset(t, j, kKeyTiles, kKeyParts);
      tiles.multiply_add(sums[t], state, tiles.template load_right<kKeyParts>(rows + at));
    }
  }

  // sums_t += sum over s <= t of triangle[t][s] x_s, where `tile_of(s)` gives a tile of x.
  template <class TileOf>
  GDN_DEVICE void add_triangle(Tokens& sums, TileOf tile_of, const uint16_t* triangle) const {
    GDN_UNROLL
    for (int s = 0; s < kChunkTiles; ++s) {
      const Left left = tile_of(s);
      GDN_UNROLL
      for (int t = s; t < kChunkTiles; ++t) {
        const uint16_t* tile = triangle + triangle_offset(t, s, kParts);
        tiles.multiply_add(sums[t], left, tiles.template load_right<kParts>(tile));
      }
    }
  }

  // From S0^T q_t and the updates. They take the place of the values.
  template <class TileOf>
  GDN_DEVICE void stage_outputs(Tokens outputs, TileOf updates) const {
    GDN_UNROLL
    for (int t = 0; t < kChunkTiles; ++t) {
      outputs[t] = tiles.scale_columns(outputs[t], factors().query_weight + t * kTile);
    }
    add_triangle(outputs, updates, format().attention(head_record()));
    outputs = with_nan_where_spoilt(outputs);
    for_each_token([&](int t, int i, Position at) { staged_value(at) = outputs[t][i]; });
  }

  [[nodiscard]] GDN_DEVICE Tokens with_nan_where_spoilt(Tokens x) const {
    if (spoilt == 0) return x;
    const uint32_t tokens = spoilt >> first_token();
    for_each_token([&](int t, int i, Position) {
      x[t][i] = has_bit(tokens, token_step(t, i)) ? not_a_number() : x[t][i];
    });
    return x;
  }

  // A sum's token is the lane's first one plus a constant, which needs no register.
  [[nodiscard]] GDN_DEVICE int first_token() const {
    return Arch::sum_at(opaque(tiles.lane), 0).column;
  }
  GDN_DEVICE static int token_step(int tile, int i) {
    return tile * kTile + Arch::sum_at(0, i).column;
  }

  // Calls body(tile, sum, place) with the value counted in the block and the token in the chunk.
  template <class Body>
  GDN_DEVICE void for_each_token(Body body) const {
    GDN_UNROLL
    for (int t = 0; t < kChunkTiles; ++t) {
      GDN_UNROLL
      for (int i = 0; i < Arch::kSums; ++i) {
        const Position at = tiles.sum_at(i);
        body(t, i, Position{column + at.row, t * kTile + at.column});
      }
    }
  }

  [[nodiscard]] GDN_DEVICE float& staged_value(Position at) const {
    return *block.value(stage, at.column, at.row);
  }

  // With constants where possible, so that offsets in the stage become immediates.
  [[nodiscard]] GDN_DEVICE ChunkFormat format() const {
    return {kKeyTiles, kKeyParts, kParts,
            kKeyParts == kParts && block.args.store.format.per_channel};
  }
  [[nodiscard]] GDN_DEVICE std::byte* head_record() const {
    return stage + block.layout.head_record;
  }
  [[nodiscard]] GDN_DEVICE const Factors& factors() const {
    return *reinterpret_cast<const Factors*>(head_record());
  }
};

}  // namespace gdn::gpu::GDN_PLATFORM
