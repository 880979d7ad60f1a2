// Models of the instructions that move values between lanes, and of the fp16 conversions.
#include <algorithm>

#include "gpu/emulator/layouts.hpp"
#include "gpu/emulator/machine.hpp"
#include "gpu/platform/emulator.hpp"

namespace gdn::gpu::emulator {
namespace {

constexpr int kSide = 16;

template <class T>
T& operands_of(std::span<void* const> lanes, int lane) {
  return *static_cast<T*>(lanes[lane]);
}

// Matrix units truncate their sums, which is the less forgiving way to round.
float toward_zero(double x) {
  const auto nearest = static_cast<float>(x);
  return std::abs(nearest) > std::abs(x) ? same_bits<float>(same_bits<uint32_t>(nearest) - 1)
                                         : nearest;
}

template <class Layout>
struct Product {
  Words<Layout::kA / 2> a;
  Words<Layout::kB / 2> b;
  Floats<Layout::kC> c;

  template <int kWords>
  static void gather(std::span<void* const> lanes, Words<kWords> Product::*operand,
                     Position (*place)(int, int), float (&matrix)[kSide][kSide]) {
    // Where a layout holds the matrix twice, the upper lanes have to repeat the lower ones.
    constexpr int kDistinctLanes = lesser(Layout::kLanes, kSide * kSide / (2 * kWords));
    for (int lane = 0; lane < Layout::kLanes; ++lane) {
      const auto& words = operands_of<Product>(lanes, lane).*operand;
      const auto& twin = operands_of<Product>(lanes, lane % kDistinctLanes).*operand;
      if (!std::ranges::equal(words.items, twin.items)) fault("emulator: half waves disagree");
      for (int i = 0; i < 2 * kWords; ++i) {
        const auto [row, column] = place(lane, i);
        matrix[row][column] = same_bits<float>(words[i / 2] >> (i % 2 * 16) << 16);
      }
    }
  }

  static void execute(std::span<void* const> lanes) {
    float left[kSide][kSide];
    float right[kSide][kSide];
    gather(lanes, &Product::a, Layout::a, left);
    gather(lanes, &Product::b, Layout::b, right);
    double sums[kSide][Layout::kColumns] = {};
    for (int m = 0; m < kSide; ++m) {
      for (int k = 0; k < kSide; ++k) {
        for (int n = 0; n < Layout::kColumns; ++n) sums[m][n] += double{left[m][k]} * right[k][n];
      }
    }
    for (int lane = 0; lane < Layout::kLanes; ++lane) {
      for (int i = 0; i < Layout::kC; ++i) {
        const auto [row, column] = Layout::c(lane, i);
        float& sum = operands_of<Product>(lanes, lane).c[i];
        sum = toward_zero(sum + sums[row][column]);
      }
    }
  }

  Floats<Layout::kC> run() {
    if (Layout::kLanes != warp_lanes()) fault("emulator: an instruction of another wave size");
    execute_together(execute, Layout::kLanes, this);
    return c;
  }
};

template <bool kTransposed>
struct MatrixLoad {
  const uint16_t* row;
  Array<uint16_t, 8> elements{};

  static void execute(std::span<void* const> lanes) {
    for (int lane = 0; lane < kSubwarp; ++lane) {
      for (int i = 0; i < 8; ++i) {
        const auto [source, column] = ldmatrix_source<kTransposed>(lane, i);
        operands_of<MatrixLoad>(lanes, lane).elements[i] =
            operands_of<MatrixLoad>(lanes, source).row[column];
      }
    }
  }

  Words<4> run() {
    check_alignment(row, sizeof(elements));
    if (!is_in_shared_memory(row, sizeof(elements))) fault("emulator: ldmatrix outside shared");
    execute_together(execute, kSubwarp, this);
    return same_bits<Words<4>>(elements);
  }
};

struct Shuffle {
  const void* own;
  void* partners;
  size_t bytes;
  int mask;

  static void execute(std::span<void* const> lanes) {
    for (int lane = 0; lane < std::ssize(lanes); ++lane) {
      const auto& shuffle = operands_of<Shuffle>(lanes, lane);
      if (shuffle.mask >= std::ssize(lanes)) return fault("emulator: a shuffle leaves its warp");
      const auto& partner = operands_of<Shuffle>(lanes, lane ^ shuffle.mask);
      if (partner.bytes != shuffle.bytes) return fault("emulator: lanes at different shuffles");
      std::memcpy(shuffle.partners, partner.own, shuffle.bytes);
    }
  }
};

void check_uniform(std::span<void* const> lanes) {
  for (int lane = 1; lane < std::ssize(lanes); ++lane) {
    if (operands_of<int>(lanes, lane) != operands_of<int>(lanes, 0)) {
      fault("emulator: a warp disagrees on a value that should be uniform");
    }
  }
}

}  // namespace

int warp_uniform(int value) {
  execute_together(check_uniform, warp_lanes(), &value);
  return value;
}

bool warp_any(bool holds) {
  const auto vote = [](std::span<void* const> lanes) {
    bool any = false;
    for (void* lane : lanes) any = any || *static_cast<bool*>(lane);
    for (void* lane : lanes) *static_cast<bool*>(lane) = any;
  };
  execute_together(vote, warp_lanes(), &holds);
  return holds;
}

void shuffle_bytes(const void* own, void* partners, size_t bytes, int mask) {
  Shuffle shuffle{own, partners, bytes, mask};
  execute_together(Shuffle::execute, mask < kSubwarp ? kSubwarp : warp_lanes(), &shuffle);
}

Words<4> ldmatrix(const uint16_t* row) { return MatrixLoad<false>{row}.run(); }
Words<4> ldmatrix_transposed(const uint16_t* row) { return MatrixLoad<true>{row}.run(); }

Floats<4> mma_m16n8k16(Words<4> a, Words<2> b, Floats<4> c) {
  return Product<MmaLayout>{a, b, c}.run();
}
Floats<4> mfma_16x16x16(Words<2> a, Words<2> b, Floats<4> c) {
  return Product<MfmaLayout>{a, b, c}.run();
}
Floats<8> wmma_rdna3(Words<8> a, Words<8> b, Floats<8> c) {
  return Product<Rdna3Layout>{a, b, c}.run();
}
Floats<8> wmma_rdna4(Words<4> a, Words<4> b, Floats<8> c) {
  return Product<Rdna4Layout>{a, b, c}.run();
}

float from_f16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size = std::ldexp(exponent == 0 ? 2.0F * fraction : 1024.0F + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -size : size;
}

uint16_t to_f16(float x) {
  const int sign = std::signbit(x) ? 0x8000 : 0;
  if (std::isnan(x)) return 0x7fff;
  if (std::abs(x) >= 65520.0F) return sign | 0x7c00;
  const int exponent = std::max(std::ilogb(x), -14);
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(std::abs(x), 10 - exponent)));
  return sign | (((exponent + 14) << 10) + units);
}

}  // namespace gdn::gpu::emulator
