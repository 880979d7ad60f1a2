// The 16-bit formats by their definition, not by bit tricks.
#include "reference/elements.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gdn::reference {
namespace {

constexpr int kSignBit = 0x8000;

struct Format {
  int fraction_bits;
  int min_exponent;

  [[nodiscard]] int one() const { return 1 << fraction_bits; }
  [[nodiscard]] int infinity() const { return kSignBit - one(); }
};

Format format_of(gdn_dtype dtype) { return dtype == GDN_BF16 ? Format{7, -126} : Format{10, -14}; }

}  // namespace

double Head::widen(uint16_t bits, gdn_dtype dtype) {
  const Format format = format_of(dtype);
  const int magnitude = bits & ~kSignBit;
  if (magnitude > format.infinity()) return std::numeric_limits<double>::quiet_NaN();
  const int binade = std::max(magnitude / format.one() - 1, 0);
  const double value = magnitude == format.infinity()
                           ? std::numeric_limits<double>::infinity()
                           : std::ldexp(magnitude - binade * format.one(),
                                        binade + format.min_exponent - format.fraction_bits);
  return (bits & kSignBit) != 0 ? -value : value;
}

uint16_t Head::narrow(float value, gdn_dtype dtype) {
  const Format format = format_of(dtype);
  if (std::isnan(value)) return static_cast<uint16_t>(format.infinity() + format.one() / 2);
  int magnitude = format.infinity();
  if (std::isfinite(value)) {
    const int exponent =
        value == 0 ? format.min_exponent : std::max(std::ilogb(value), format.min_exponent);
    const double units =
        std::nearbyint(std::ldexp(std::fabs(double{value}), format.fraction_bits - exponent));
    magnitude = std::min((exponent - format.min_exponent) * format.one() + static_cast<int>(units),
                         format.infinity());
  }
  return static_cast<uint16_t>(std::signbit(value) ? magnitude | kSignBit : magnitude);
}

}  // namespace gdn::reference
