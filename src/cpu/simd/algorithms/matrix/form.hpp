// The chunk form with bf16 products on a matrix unit. The state, the decays and the substitution
// stay fp32. Chunks are long, since each has to pack the state anew.
#pragma once

#include "cpu/simd/algorithms/chunked/couplings.hpp"
#include "cpu/simd/algorithms/matrix/products.hpp"

namespace gdn::cpu::GDN_ISA {

class MatrixForm {
 public:
  using Products = MatrixProducts;
  static constexpr int kTokens = Products::kTokens;
  static constexpr bool kUpdatesWithinLayout = false;

  struct alignas(64) Buffers {
    PairProducts<kTokens> pairs;
    float products[2 * kTokens][kTokens];  // before any scalar decay; shared by a group
    float total_decay[kPitch];
    float since_start[kTokens];  // the factor that a token's reads still lack
    float to_end[kTokens];       // and the one that its u lacks to enter the state
  };

  struct Scratch {
    Scratch(Arena& arena, const Options& options)
        : buffers(arena.take<Buffers>()), products(arena, options) {}

    Buffers* buffers;
    Products::Scratch products;
  };

  // In the time to pack the state. Projecting takes as long, and substituting and updating twice.
  static constexpr int64_t work(int64_t /*tokens*/, bool updates) { return updates ? 6 : 4; }

  MatrixForm(const Job& job, const Scratch& scratch)
      : job_(job),
        per_channel_(job.problem.options.per_channel_gate),
        tile_(job.buffers.tile),
        prefetcher_(job.buffers.prefetcher),
        unit_(*job.buffers.matrix_unit),
        buffers_(*scratch.buffers),
        products_(job.buffers, scratch.products) {}

  static Products products(const Job& job, const Scratch& scratch) {
    return {job.buffers, scratch.products};
  }

  // With a scalar gate all that is made of q and k serves every head of the group.
  void prepare_keys() {
    written_tokens_ = 0;
    if (per_channel_) return;
    products_.pack_reads(tile_.key_query);
    copy_row(buffers_.products[0], products_.multiply_reads_by_keys().data,
             2 * tile_.tokens * kTokens);
  }

  void solve_tile(State from, State to) {
    if (per_channel_) {
      buffers_.pairs.multiply<true>(tile_, prefetcher_);
      products_.pack_decayed_reads();
      fill_row(buffers_.since_start, kTokens, 1);
    } else {
      decay_products();
      limit_betas();
    }
    if (to.data != nullptr) prepare_writes(tile_.tokens);
    job_.begin_arithmetic(work(0, to.data != nullptr));  // anew, for what is left to fetch

    for_each_span<kUnitVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      const Matrix sums = products_.multiply_reads_by_state(from, column, N);
      for_each_span<std::min(N, 2)>(N * kLanes, [&]<int M>(Block<M>, int first) {
        substitute<M>(sums.data + first, column + first);
      });
      if (to.data != nullptr) update<N>(from, to, column, true);
    });
  }

  void state_after(int tokens, State from, State to, bool key_major) {
    prepare_writes(tokens);
    for_each_span<kUnitVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      update<N>(from, to, column, key_major);
    });
  }

 private:
  // Lane s of `decays` is the decay from token s to token t.
  void decay_products() const {
    Vec decays[kTokens / kLanes] = {};
    Vec lanes;
    for (int i = 0; i < kLanes; ++i) lanes[i] = static_cast<float>(i);
    float since_start = 1;
    for (int t = 0; t < tile_.tokens; ++t) {
      const float decay = tile_.decay[t][0];
      buffers_.since_start[t] = since_start *= decay;
      float* couplings = &buffers_.pairs.of(t)->key;
      GDN_UNROLL
      for (int s = 0; s < kTokens; s += kLanes) {
        if (s > t) break;
        Vec& factor = decays[s / kLanes];
        factor = lanes == static_cast<float>(t - s) ? splat(1) : factor * decay;
        const Vec apart[] = {load(buffers_.products[2 * t] + s) * factor,
                             load(buffers_.products[2 * t + 1] + s) * factor};
        Vec interleaved[2];
        regroup<2, true>(apart, interleaved);
        store(couplings + 2 * s, interleaved[0]);
        store(couplings + 2 * s + kLanes, interleaved[1]);
      }
    }
  }

  // A token scales what its key recalls by 1 - beta k . k. Rounding may have lengthened the key,
  // and with beta near 2 a repeated one would then grow without bound.
  void limit_betas() const {
    for (int t = 0; t < tile_.tokens; ++t) {
      const float rounded = buffers_.products[2 * t][t];
      if (tile_.beta[t] * rounded > 1.95F) {
        tile_.beta[t] *= std::min(1.0F, sum_of_squares(tile_.key(t), tile_.key_dim) / rounded);
      }
    }
  }

  // A scalar decay goes with u, so that the packed keys last for the whole group.
  void prepare_writes(int tokens) {
    if (per_channel_) {
      products_.pack_writes<true>(tokens, buffers_.total_decay);
      fill_row(buffers_.to_end, kTokens, kRoundUp);
    } else {
      if (tokens != written_tokens_) products_.pack_writes<false>(tokens, nullptr);
      const float total = for_each_decay_to_end(
          tile_.decay, tokens, [&](int s, float decay) { buffers_.to_end[s] = decay * kRoundUp; });
      fill_row(buffers_.total_decay, tile_.key_dim, total);
    }
    written_tokens_ = tokens;
  }

  template <int N>
  void update(State from, State to, int column, bool key_major) const {
    products_.update<N>(from, to, column, key_major, written_tokens_, buffers_.to_end,
                        buffers_.total_decay);
  }

  template <int N>
  [[gnu::noinline]] void substitute(const float* sums, int column) const {
    constexpr int kTogether = 4;
    const int tokens = tile_.tokens;
    const int work = 2 * tile_.key_dim * N / tokens;
    int t = 0;
    for (; t + kTogether <= tokens; t += kTogether) {
      // No more often than needed, since multiply-adds then run at half their rate for a while.
      if (t > 2 * kTogether && t / kTogether % 2 == 1) unit_.keep_awake();
      prefetcher_.advance(kTogether * work);
      substitute<kTogether, N>(t, sums, column);
    }
    for (; t < tokens; ++t) {
      prefetcher_.advance(work);
      substitute<1, N>(t, sums, column);
    }
  }

  // Count tokens share each load of an earlier u. None meets a later one, which may hold NaN.
  template <int Count, int N>
  GDN_INLINE void substitute(int first, const float* sums, int column) const {
    using Span = VecArray<N>;
    const Matrix value = tile_.value, result = tile_.output;
    Span recalled[Count], output[Count];
    const Coupling* couplings[Count];
    GDN_UNROLL
    for (int i = 0; i < Count; ++i) {
      const int t = first + i;
      couplings[i] = buffers_.pairs.of(t);
      recalled[i] = Span::load(sums + 2 * t * kUnitColumns) * buffers_.since_start[t];
      output[i] = Span::load(sums + (2 * t + 1) * kUnitColumns) * buffers_.since_start[t];
    }
    const auto take = [&](int from, int s, const Span& u) GDN_INLINE_LAMBDA {
      GDN_UNROLL
      for (int i = from; i < Count; ++i) {
        recalled[i] = fma(u, couplings[i][s].key, recalled[i]);
        output[i] = fma(u, couplings[i][s].query, output[i]);
      }
    };
    for (int s = 0; s < first; ++s) take(0, s, Span::load(tile_.u[s] + column));
    // Before any output is stored, since the two rows' addresses may look alike to the CPU.
    GDN_UNROLL
    for (int i = 0; i < Count; ++i)
      recalled[i] = recalled[i] - Span::load(value.row(first + i) + column);
    GDN_UNROLL
    for (int i = 0; i < Count; ++i) {
      const int t = first + i;
      const Span u = recalled[i] * -tile_.beta[t];
      take(i, t, u);
      u.store(tile_.u[t] + column);
      output[i].store(result.row(t) + column);
    }
  }

  const Job& job_;
  bool per_channel_;
  Tile& tile_;
  Prefetcher& prefetcher_;
  const MatrixUnit& unit_;
  Buffers& buffers_;
  Products products_;
  int written_tokens_ = 0;  // those whose keys are packed
};

}  // namespace gdn::cpu::GDN_ISA
