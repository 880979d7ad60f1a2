// N vectors that go through a formula side by side. A long formula on one vector after another
// leaves the CPU waiting, since it cannot look far enough ahead to overlap them.
#pragma once

#include "cpu/simd/vectors/vector.hpp"

namespace gdn::cpu::GDN_ISA {

template <int N>
struct VecArray {
  Vec vectors[N];

  VecArray() = default;
  GDN_INLINE VecArray(float value) {  // implicit, so that formulas can hold plain numbers
    GDN_UNROLL
    for (Vec& vector : vectors) vector = splat(value);
  }

  // The array of function(n) for each n.
  template <class Function>
  GDN_INLINE static VecArray of(const Function& function) {
    VecArray result;
    GDN_UNROLL
    for (int n = 0; n < N; ++n) result.vectors[n] = function(n);
    return result;
  }

  GDN_INLINE static VecArray load(const float* from) {
    return of([&](int n) GDN_INLINE_LAMBDA { return GDN_ISA::load(from + n * kLanes); });
  }

  GDN_INLINE void store(float* to) const {
    GDN_UNROLL
    for (int n = 0; n < N; ++n) GDN_ISA::store(to + n * kLanes, vectors[n]);
  }

  template <class Function>
  [[nodiscard]] GDN_INLINE VecArray map(const Function& function) const {
    return of([&](int n) GDN_INLINE_LAMBDA { return function(vectors[n]); });
  }
};

// Names a parameter that takes an array or a number, without a say in what N is.
template <int N>
using ArrayOrNumber = std::type_identity_t<VecArray<N>>;

#define GDN_ARRAY_OPERATOR(op)                                                                     \
  template <int N>                                                                                 \
  GDN_INLINE VecArray<N> operator op(const VecArray<N>& a, const ArrayOrNumber<N>& b) {            \
    return VecArray<N>::of([&](int n) GDN_INLINE_LAMBDA { return a.vectors[n] op b.vectors[n]; }); \
  }

GDN_ARRAY_OPERATOR(+)
GDN_ARRAY_OPERATOR(-)
GDN_ARRAY_OPERATOR(*)
GDN_ARRAY_OPERATOR(/)
#undef GDN_ARRAY_OPERATOR

template <int N>
GDN_INLINE VecArray<N> fma(const VecArray<N>& a, const ArrayOrNumber<N>& b,
                           const ArrayOrNumber<N>& c) {
  return VecArray<N>::of(
      [&](int n) GDN_INLINE_LAMBDA { return fma(a.vectors[n], b.vectors[n], c.vectors[n]); });
}

}  // namespace gdn::cpu::GDN_ISA
