// Seeded numbers that are the same on every platform, which <random>'s distributions are not.
#pragma once

#include <initializer_list>
#include <utility>

#include "harness/cases/tensor.hpp"

namespace harness {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed * 0xd1342543de82ef95) {}

  // SplitMix64.
  uint64_t bits() {
    uint64_t x = state_ += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  // Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }

  float uniform(float low, float high) {
    return low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F;
  }

  // Bell-shaped with mean 0 and variance 1: the sum of two uniform numbers.
  float bell() {
    const uint64_t x = bits();
    const auto difference = static_cast<int64_t>(x >> 32) - static_cast<int64_t>(x & 0xffffffff);
    return static_cast<float>(difference) * (2.4494898F * 0x1p-32F);
  }

  bool one_in(int64_t n) { return between(1, n) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int64_t>(choices.size()) - 1)];
  }

  Indices permutation(int64_t count) {
    Indices order = iota(0, count);
    for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[between(0, i)]);
    return order;
  }

 private:
  uint64_t state_;
};

}  // namespace harness
