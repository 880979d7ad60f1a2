// Products on AMX tiles. `Tiles` has the instructions: the CPU's, or those of a model.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/matrix/unit.hpp"

namespace gdn::cpu {

// The operand of LDTILECFG and STTILECFG.
struct TileConfig {
  uint8_t palette;  // 0 while the tiles are released
  uint8_t start_row;
  uint8_t reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

static_assert(sizeof(TileConfig) == sizeof(MatrixUnit::Saved));

template <int Number>
using Tmm = std::integral_constant<int, Number>;

template <int Number>
constexpr Tmm<Number> kTmm;

template <class Tiles>
class Amx {
  static constexpr int kSide = 16;

  static void enter(MatrixUnit::Saved& saved) {
    static constexpr TileConfig kWholeTiles = {
        1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    TileConfig callers;
    Tiles::store_config(callers);
    std::memcpy(saved.bytes, &callers, sizeof callers);
    Tiles::load_config(kWholeTiles);
  }

  // An engine may configure a thread's tiles once and for all, as ggml does.
  static void leave(const MatrixUnit::Saved& saved) {
    TileConfig callers;
    std::memcpy(&callers, saved.bytes, sizeof callers);
    Tiles::release();
    if (callers.palette != 0) Tiles::load_config(callers);
  }

  // Tiles 0 to 3 hold the sums of 32 rows, 4 and 5 are from the left and 6 and 7 from the right.
  static void multiply(const MatrixProduct& product) {
    const MatrixProduct p = product;
    Tiles::zero(kTmm<0>);
    Tiles::zero(kTmm<1>);
    Tiles::zero(kTmm<2>);
    Tiles::zero(kTmm<3>);
    for (int i = 0; i < p.depth; i += kDepthBlock) {
      Tiles::load(kTmm<4>, p.left + i, p.left_pitch);
      Tiles::load(kTmm<6>, p.right + i * kUnitColumns, kUnitColumns);
      Tiles::multiply_add(kTmm<0>, kTmm<4>, kTmm<6>);
      Tiles::load(kTmm<7>, p.right + i * kUnitColumns + kSide, kUnitColumns);
      Tiles::multiply_add(kTmm<1>, kTmm<4>, kTmm<7>);
      Tiles::load(kTmm<5>, p.left + kSide * p.left_pitch + i, p.left_pitch);
      Tiles::multiply_add(kTmm<2>, kTmm<5>, kTmm<6>);
      Tiles::multiply_add(kTmm<3>, kTmm<5>, kTmm<7>);
    }
    Tiles::store(kTmm<0>, p.sums, kUnitColumns);
    Tiles::store(kTmm<1>, p.sums + kSide, kUnitColumns);
    Tiles::store(kTmm<2>, p.sums + kSide * kUnitColumns, kUnitColumns);
    Tiles::store(kTmm<3>, p.sums + kSide * kUnitColumns + kSide, kUnitColumns);
  }

  // After 350 ns without a product, Sapphire Rapids takes 300 ns over the next one.
  static void keep_awake() { Tiles::multiply_add(kTmm<0>, kTmm<4>, kTmm<6>); }

 public:
  static constexpr MatrixUnit kUnit = {multiply, enter, leave, keep_awake};
};

}  // namespace gdn::cpu
