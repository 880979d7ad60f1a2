// N vectors that go through a formula side by side. A long formula on one vector after another
// leaves the CPU waiting, since it cannot look far enough ahead to overlap them.
#pragma once

#include "cpu/simd/vector.hpp"

namespace gdn::cpu::GDN_ISA {

template <int N>
struct Pack {
  Vec vectors[N];

  Pack() = default;
  GDN_INLINE Pack(float value) {  // implicit, so that formulas can hold plain numbers
    GDN_UNROLL
    for (Vec& vector : vectors) vector = splat(value);
  }

  // The pack of function(n) for each n.
  template <class Function>
  GDN_INLINE static Pack of(const Function& function) {
    Pack result;
    GDN_UNROLL
    for (int n = 0; n < N; ++n) result.vectors[n] = function(n);
    return result;
  }

  GDN_INLINE static Pack load(const float* from) {
    return of([&](int n) GDN_INLINE_LAMBDA { return GDN_ISA::load(from + n * kLanes); });
  }

  GDN_INLINE void store(float* to) const {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) GDN_ISA::store(to + n * kLanes, vectors[n]);
  }

  template <class Function>
  [[nodiscard]] GDN_INLINE Pack map(const Function& function) const {
    return of([&](int n) GDN_INLINE_LAMBDA { return function(vectors[n]); });
  }
};

// Names a parameter that takes a pack or a number, without a say in what N is.
template <int N>
using Operand = std::type_identity_t<Pack<N>>;

#define GDN_PACK_OPERATOR(op)                                                                  \
  template <int N>                                                                             \
  GDN_INLINE Pack<N> operator op(const Pack<N>& a, const Operand<N>& b) {                      \
    return Pack<N>::of([&](int n) GDN_INLINE_LAMBDA { return a.vectors[n] op b.vectors[n]; }); \
  }

GDN_PACK_OPERATOR(+)
GDN_PACK_OPERATOR(-)
GDN_PACK_OPERATOR(*)
GDN_PACK_OPERATOR(/)
#undef GDN_PACK_OPERATOR

template <int N>
GDN_INLINE Pack<N> fma(const Pack<N>& a, const Operand<N>& b, const Operand<N>& c) {
  return Pack<N>::of(
      [&](int n) GDN_INLINE_LAMBDA { return fma(a.vectors[n], b.vectors[n], c.vectors[n]); });
}

}  // namespace gdn::cpu::GDN_ISA
