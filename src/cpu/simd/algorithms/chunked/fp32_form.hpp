// The chunk form on fp32 multiply-adds.
#pragma once

#include "cpu/simd/algorithms/chunked/products.hpp"
#include "cpu/simd/algorithms/chunked/wy_form.hpp"

namespace gdn::cpu::GDN_ISA {

class Fp32Form {
 public:
  using Products = Fp32Products;
  static constexpr bool kUpdatesWithinLayout = true;

  struct Scratch {
    Scratch(Arena& arena, const Options& /*options*/) : wy(arena.take<WyForm::Buffers>()) {}

    WyForm::Buffers* wy;
  };

  // In multiply-adds on each element of the state.
  static constexpr int64_t work(int64_t tokens, bool updates) { return (updates ? 3 : 2) * tokens; }

  Fp32Form(const Job& job, const Scratch& scratch)
      : tile_(job.buffers.tile),
        wy_(job.problem.options, job.buffers, *scratch.wy),
        products_(job.buffers) {}

  static Products products(const Job& job, const Scratch& /*scratch*/) {
    return Products(job.buffers);
  }

  void prepare_keys() const { wy_.prepare_keys(); }

  void solve_tile(State from, State to) {
    products_.pack_reads(wy_.decayed_reads());
    if (to.data != nullptr) wy_.pack_writes_of_tile(products_);

    // All three steps on one span before the next, while its part of the state is in cache.
    for_each_span<kProductVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      const auto finish = [&](int t, Vec(&recalled)[N], Vec(&output)[N])
                              GDN_INLINE_LAMBDA { wy_.solve(t, recalled, output, column); };
      products_.project<N>(from, column, finish);
      if (to.data != nullptr) products_.update<N>(from, to, column, true);
    });
  }

  void state_after(int tokens, State from, State to, bool key_major) {
    wy_.pack_writes(products_, tokens);
    for_each_span<kProductVectors>(
        key_major ? tile_.columns : tile_.key_dim,
        [&]<int N>(Block<N>, int first) { products_.update<N>(from, to, first, key_major); });
  }

 private:
  Tile& tile_;
  WyForm wy_;
  Products products_;
};

}  // namespace gdn::cpu::GDN_ISA
