// The tile instructions in software, with the rules of Intel's manual for palette 1. What would
// fault on a CPU throws. Only the project's tools hold it.
#pragma once

#include "cpu/matrix/amx.hpp"

namespace gdn::cpu {

// Each thread has its own tiles. Pitches count floats.
struct ModelTiles {
  static void load_config(const TileConfig& config);
  static void store_config(TileConfig& config);
  static void release();
  static void zero(int tile);
  static void load(int tile, const float* from, int64_t pitch);
  static void store(int tile, float* to, int64_t pitch);
  static void multiply_add(int sums, int left, int right);
};

extern const MatrixUnit kAmxModel;

}  // namespace gdn::cpu
