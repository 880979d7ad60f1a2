// Takes one value head through a draft tree as one chunk, in which a token is coupled to its
// ancestors. It needs no state per node, only the trail of each node's k, decay and u.
#pragma once

#include "cpu/simd/algorithms/chunked/substitution.hpp"
#include "cpu/simd/algorithms/replay.hpp"

namespace gdn::cpu::GDN_ISA {

template <class Form>
class ChunkedTree {
  using Products = typename Form::Products;
  static constexpr int kTokens = Products::kTokens;

 public:
  struct alignas(64) Buffers {
    float decayed[2 * kTokens][kPitch];  // key_query times the decay since the incoming state
    int16_t paths[kTokens][GDN_MAX_DRAFTS];
    Coupling couplings[kTokens][GDN_MAX_DRAFTS];
  };

  struct Scratch {
    Scratch(Arena& arena, const Options& options, bool drafts)
        : buffers(arena.take<Buffers>(drafts ? 1 : 0)),
          trail(arena.take<float>(
              drafts ? GDN_MAX_DRAFTS * (2 * padded(options.key_dim) + padded(options.value_dim))
                     : 0)),
          states(arena, options, drafts ? 2 : 0) {}

    Buffers* buffers;
    float* trail;
    StateBuffers states;  // the incoming one, and one on its way out
  };

  // Whether this is faster than walking the tree. Here a node costs time for each of its ancestors.
  // There it costs a little more, and much more if it does not continue the token before it.
  static bool suits(const Problem& problem, const Sequence& sequence) {
    constexpr int kWalkedNode = 16, kWalkedBranch = 48;  // measured, in ancestors
    int16_t ancestors[GDN_MAX_DRAFTS];
    int64_t saving = 0;
    for (int64_t t = 0; t < sequence.length; ++t) {
      const int64_t parent = problem.parent(sequence, t);
      ancestors[t] = parent < 0 ? 0 : ancestors[parent] + 1;
      saving += kWalkedNode + (parent == t - 1 ? 0 : kWalkedBranch) - ancestors[t];
    }
    return saving >= 0;
  }

  ChunkedTree(const Job& job, const Scratch& scratch, const Products& products, int member)
      : job_(job),
        problem_(job.problem),
        scratch_(scratch),
        buffers_(*scratch.buffers),
        tile_(job.buffers.tile),
        products_(products),
        member_(member),
        states_(job.states(GDN_STATE_LAYOUT_KV)) {}

  void run() const {
    const Sequence& sequence = job_.task.sequence;
    job_.begin_step(member_, 0, sequence.length);
    const int head = job_.io.head(member_);
    const State incoming = job_.incoming(states_, head, states_.in_scratch(scratch_.states[0]));

    for (int first = 0; first < sequence.length; first += kTokens) run_tile(first, incoming);

    const gdn_state_layout layout =
        job_.snapshots.size() > 0 ? job_.snapshot_layout() : GDN_STATE_LAYOUT_KV;
    const States states = job_.states(layout);
    const State from = layout == GDN_STATE_LAYOUT_KV
                           ? incoming
                           : job_.incoming(states, head, states.in_scratch(scratch_.states[0]));
    const auto save = [&](int64_t node, const Tensor& tensor, int64_t slot) {
      if (!tensor || slot < 0) return;
      const State to = states.target(tensor, slot, head, states.in_scratch(scratch_.states[1]));
      const std::span<const int16_t> path = path_to(node, *this, buffers_.paths[0]);
      states.save(tensor, slot, head, replay(path, *this, layout, from, to, job_.buffers));
    };
    for (size_t i = 0; i < job_.snapshots.size(); ++i) {
      save(job_.snapshots.token(i), problem_.snapshots, job_.snapshots.slot(i));
    }
    save(sequence.length - 1, problem_.state_out, sequence.write_slot);
  }

  // For `path_to` and `replay`.
  [[nodiscard]] int64_t parent(int64_t node) const {
    return problem_.parent(job_.task.sequence, node);
  }
  void fetch(int node, int t, Tile& tile) const {
    copy_row(tile.key(t), key(node), tile.key_dim);
    copy_row(tile.decay[t], decay(node), tile.key_dim);
    copy_row(tile.u[t], u(node), tile.columns);
  }

 private:
  [[nodiscard]] float* key(int node) const {
    return scratch_.trail + node * (2 * tile_.key_dim + tile_.columns);
  }
  [[nodiscard]] float* decay(int node) const { return key(node) + tile_.key_dim; }
  [[nodiscard]] float* u(int node) const { return decay(node) + tile_.key_dim; }

  void run_tile(int first, State incoming) const {
    job_.io.load_keys(first, job_.tokens_from(first));
    job_.io.load_values(member_, first);
    std::span<const int16_t> paths[kTokens];
    for (int t = 0; t < tile_.tokens; ++t) {
      copy_row(key(first + t), tile_.key(t), tile_.key_dim);
      copy_row(decay(first + t), tile_.decay[t], tile_.key_dim);
      paths[t] = path_to(first + t, *this, buffers_.paths[t]);
      couple(t, paths[t]);
    }
    if (first == 0) job_.begin_arithmetic(Form::work(job_.task.sequence.length, false));
    Products products = products_;
    products.pack_reads(buffers_.decayed);
    for_each_span<Products::kSpanVectors>(tile_.columns, [&]<int N>(Block<N>, int column) {
      const auto finish = [&](int t, Vec(&recalled)[N], Vec(&output)[N]) GDN_INLINE_LAMBDA {
        const auto ancestor_u = [&](int i) { return u(paths[t][i]); };
        const int ancestors = static_cast<int>(paths[t].size()) - 1;
        solve(t, recalled, output,
              Earlier<decltype(ancestor_u)>{buffers_.couplings[t], ancestors, ancestor_u}, column,
              tile_);
        copy_row(u(first + t) + column, tile_.u[t] + column, N * kLanes);
      };
      products.template project<N>(incoming, column, finish);
    });
    job_.io.store_outputs(member_, first);
  }

  // Carries a token's k and q back along its path, through each ancestor's decay. They meet every
  // ancestor's k on the way, and end as the rows to project on the incoming state.
  void couple(int t, std::span<const int16_t> path) const {
    const float* from = tile_.key(t);
    float* to = buffers_.decayed[2 * t];
    const int key_dim = tile_.key_dim;
    for (size_t step = path.size(); step-- > 0; from = to) {
      const float* ancestor_key = key(path[step]);
      const float* ancestor_decay = decay(path[step]);
      Vec key_sum{};
      Vec query_sum{};
      for (int i = 0; i < key_dim; i += kLanes) {
        const Vec own_key = load(from + i);
        const Vec own_query = load(from + kPitch + i);
        const Vec other = load(ancestor_key + i);
        const Vec factor = load(ancestor_decay + i);
        key_sum = fma(own_key, other, key_sum);
        query_sum = fma(own_query, other, query_sum);
        store(to + i, own_key * factor);
        store(to + kPitch + i, own_query * factor);
      }
      buffers_.couplings[t][step] = {sum(key_sum), sum(query_sum)};
    }
  }

  const Job& job_;
  const Problem& problem_;
  const Scratch& scratch_;
  Buffers& buffers_;
  Tile& tile_;
  Products products_;
  int member_;
  States states_;
};

}  // namespace gdn::cpu::GDN_ISA
