#include "cpu/matrix/amx_model.hpp"

#include <bit>
#include <stdexcept>

#include "core/float_mode.hpp"
#include "cpu/features.hpp"
#include "cpu/registration.hpp"

namespace gdn::cpu {
namespace {

constexpr int kTiles = 8, kMostRows = 16, kMostWords = 16;

using Words = uint32_t __attribute__((vector_size(4 * kMostWords)));
using Floats = float __attribute__((vector_size(4 * kMostWords)));

struct Registers {
  TileConfig config;
  Words tiles[kTiles][kMostRows];
};

thread_local Registers registers = {};

void require(bool holds, const char* fault) {
  if (!holds) throw std::runtime_error(fault);
}

struct Shape {
  int rows, words;
};

Shape shape_of(int tile) {
  const TileConfig& config = registers.config;
  require(config.palette != 0, "#UD, the tiles are not configured");
  require(tile >= 0 && tile < kTiles && config.rows[tile] != 0, "#UD, the tile is not in use");
  return {config.rows[tile], config.row_bytes[tile] / 4};
}

Shape shape_in_words(int tile) {
  const Shape shape = shape_of(tile);
  require(registers.config.row_bytes[tile] % 4 == 0, "#UD, a row is not whole words");
  return shape;
}

// A transfer resumes at start_row, which an interrupt would have left there.
template <class Copy>
void transfer(int tile, const Copy& copy) {
  const Shape shape = shape_in_words(tile);
  uint8_t& start_row = registers.config.start_row;
  require(start_row < shape.rows, "#UD, start_row is past the tile");
  for (int r = start_row; r < shape.rows; ++r) copy(r, registers.tiles[tile][r], 4 * shape.words);
  start_row = 0;
}

}  // namespace

void ModelTiles::load_config(const TileConfig& config) {
  require(config.palette <= 1, "#GP, an unknown palette");
  release();
  if (config.palette == 0) return;
  for (const uint8_t byte : config.reserved) require(byte == 0, "#GP, a reserved byte is set");
  for (int tile = 0; tile < 16; ++tile) {
    const int rows = config.rows[tile], bytes = config.row_bytes[tile];
    require(tile < kTiles || (rows == 0 && bytes == 0), "#GP, more than 8 tiles");
    require(rows <= kMostRows && bytes <= 4 * kMostWords, "#GP, a tile is too large");
    require((rows == 0) == (bytes == 0), "#GP, a tile has only rows or only columns");
  }
  registers.config = config;
}

void ModelTiles::store_config(TileConfig& config) { config = registers.config; }

void ModelTiles::release() { registers = {}; }

void ModelTiles::zero(int tile) {
  shape_of(tile);
  std::memset(registers.tiles[tile], 0, sizeof registers.tiles[tile]);
  registers.config.start_row = 0;
}

void ModelTiles::load(int tile, const float* from, int64_t pitch) {
  transfer(tile, [&](int r, Words& row, int bytes) { std::memcpy(&row, from + r * pitch, bytes); });
}

void ModelTiles::store(int tile, float* to, int64_t pitch) {
  transfer(tile, [&](int r, Words& row, int bytes) { std::memcpy(to + r * pitch, &row, bytes); });
}

// A pair's first and second products have sums of their own, which meet at the end.
void ModelTiles::multiply_add(int sums, int left, int right) {
  const Shape c = shape_in_words(sums), a = shape_in_words(left), b = shape_in_words(right);
  require(sums != left && sums != right && left != right, "#UD, one tile is named twice");
  require(c.rows == a.rows && a.words == b.rows && c.words == b.words, "#UD, the shapes disagree");
  const KernelFloatMode flush_denormals_and_round_to_nearest;
  for (int m = 0; m < c.rows; ++m) {
    Floats first = {}, second = {};
    for (int k = 0; k < a.words; ++k) {
      const uint32_t factor = registers.tiles[left][m][k];
      const Words& row = registers.tiles[right][k];
      first += std::bit_cast<float>(factor << 16) * Floats(row << 16);
      second += std::bit_cast<float>(factor & 0xffff0000) * Floats(row & 0xffff0000);
    }
    Words& row = registers.tiles[sums][m];
    row = Words(Floats(row) + (first + second));
  }
  registers.config.start_row = 0;
}

const MatrixUnit kAmxModel = Amx<ModelTiles>::kUnit;

}  // namespace gdn::cpu

#if defined(GDN_WITH_CPU_MODELS)
std::span<const gdn::Kernel> gdn::cpu_model_kernels() {
#if defined(__x86_64__)
  using namespace cpu;
  static constexpr Backend kModel = {
      .device = GDN_DEVICE_CPU, .why_unavailable = why_no_avx512, .base = &kAvx512};
  static constexpr Kernel kKernels[] = {
      on_matrix_unit("amx-model-chunked", kModel, kOnUnit<avx512::kMatrix, kAmxModel>)};
  return kKernels;
#else
  return {};
#endif
}
#endif
