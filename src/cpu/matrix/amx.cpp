#if defined(__x86_64__)

#include "cpu/matrix/amx.hpp"

namespace gdn::cpu {
namespace {

// In assembly, since GCC 12's intrinsics do not tell the compiler what memory they touch.
// Pitches count floats.
struct HardwareTiles {
  static void load_config(const TileConfig& config) { asm volatile("ldtilecfg %0" ::"m"(config)); }
  static void store_config(TileConfig& config) { asm volatile("sttilecfg %0" : "=m"(config)); }
  static void release() { asm volatile("tilerelease"); }

  template <int Tile>
  static void zero(Tmm<Tile> /*tile*/) {
    asm volatile("tilezero %%tmm%c0" ::"i"(Tile));
  }

  template <int Tile>
  static void load(Tmm<Tile> /*tile*/, const float* from, int64_t pitch) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(Tile) : "memory");
  }

  template <int Tile>
  static void store(Tmm<Tile> /*tile*/, float* to,
                    int64_t pitch) {  // NOLINT(readability-non-const-parameter)
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(to), "r"(pitch), "i"(Tile) : "memory");
  }

  template <int Sums, int Left, int Right>
  static void multiply_add(Tmm<Sums> /*sums*/, Tmm<Left> /*left*/, Tmm<Right> /*right*/) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Left), "i"(Right));
  }
};

}  // namespace

const MatrixUnit kAmx = Amx<HardwareTiles>::kUnit;

}  // namespace gdn::cpu

#endif
