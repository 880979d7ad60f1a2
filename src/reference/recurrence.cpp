#include "reference/recurrence.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "reference/pointwise.hpp"
#include "reference/states.hpp"

namespace gdn::reference {
namespace {

// A tree is walked depth first. A token's largest branch inherits its state and the others, each
// at most half as large, work on a copy. So only this many states are ever alive.
constexpr int kTreeStates = std::bit_width(unsigned{GDN_MAX_DRAFTS});

class Recurrence {
 public:
  Recurrence(const Tokens& tokens, int head)
      : tokens_(tokens),
        problem_(tokens.problem()),
        sequence_(tokens.sequence()),
        head_(head),
        key_head_(problem_.options.key_head_of(head)),
        key_dim_(problem_.options.key_dim),
        value_dim_(problem_.options.value_dim) {}

  // `state` is [K][V], with room for the copies of a tree behind it.
  void run(double* state) {
    load_state(problem_.options, problem_.state_in, sequence_.read_slot, head_, state);
    if (problem_.operation.reads_journal) {
      replay(tokens_.last(), state);
      store_final(state);
    } else if (sequence_.length == 0) {
      store_final(state);
    } else if (problem_.parent_ids) {
      link_children();
      walk_branches(-1, state);
    } else {
      appends_ = log_has_room(sequence_.length);
      for (int64_t token = 0; token < sequence_.length; ++token) step(token, state);
    }
  }

 private:
  void step(int64_t token, double* state) {
    const Options& options = problem_.options;
    const Place place{sequence_.index, sequence_.start + token, head_};
    auto& [decay, k, u] = update_;
    Vector q, v, read;
    tokens_.load(kQuery, key_head_, token, q.data());
    tokens_.load(kKey, key_head_, token, k.data());
    tokens_.load(kValue, head_, token, v.data());
    if (options.qk_l2norm) {
      l2_normalize(q.data(), options);
      l2_normalize(k.data(), options);
    }
    decays_at(problem_, place, decay.data());
    const double beta = beta_at(problem_, place);

    // u = beta (v - (diag(decay) S)^T k)
    Vector decayed_k;
    for (int i = 0; i < key_dim_; ++i) decayed_k[i] = decay[i] * k[i];
    multiply_transposed(state, decayed_k, read);
    for (int j = 0; j < value_dim_; ++j) u[j] = beta * (v[j] - read[j]);
    apply_update(state);

    if (problem_.o) {
      for (int i = 0; i < key_dim_; ++i) q[i] *= options.scale;
      multiply_transposed(state, q, read);
      store_output(problem_, place, read.data());
    }
    if (problem_.operation.writes_journal) record_update(place.token);
    for (const int64_t m : tokens_.snapshots_after(token)) {
      store(state, problem_.snapshots, problem_.snapshot_slot(m));
    }
    if (token == tokens_.last()) store_final(state);
  }

  void multiply_transposed(const double* state, const Vector& x, Vector& product) const {
    std::fill_n(product.begin(), value_dim_, 0.0);
    for (int i = 0; i < key_dim_; ++i) {
      const double* row = state + i * value_dim_;
      const double factor = x[i];
      for (int j = 0; j < value_dim_; ++j) product[j] += factor * row[j];
    }
  }

  void apply_update(double* state) {
    round_if_reproducible(update_.decay.data(), key_dim_);
    round_if_reproducible(update_.k.data(), key_dim_);
    round_if_reproducible(update_.u.data(), value_dim_);
    update_.apply(problem_.options, state);
    round_if_reproducible(state, key_dim_ * value_dim_);
    if (appends_) append_to_log(problem_.options, record(), update_);
  }

  // Whatever could pass from one call to the next, in a state or a journal, is fp32. For the cuts
  // between calls not to show, it has to be rounded at every token.
  void round_if_reproducible(double* values, int count) const {
    if (problem_.options.precision != GDN_PRECISION_REPRODUCIBLE) return;
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(values[i]);
  }

  void record_update(int64_t position) const {
    const Journal& journal = tokens_.journal();
    update_.write(problem_.options, journal.decay(head_, position),
                  journal.key(key_head_, position), journal.update(head_, position));
  }

  // Applies the recorded updates of a token's ancestors, then its own.
  void replay(int64_t last, double* state) {
    std::array<int16_t, GDN_MAX_DRAFTS> path;
    int depth = 0;
    for (int64_t token = last; token >= 0; token = tokens_.parent(token)) {
      path[depth++] = static_cast<int16_t>(token);
    }
    appends_ = log_has_room(depth);
    const Journal& journal = tokens_.journal();
    while (depth > 0) {
      const int64_t position = sequence_.start + path[--depth];
      update_.read(problem_.options, journal.decay(head_, position),
                   journal.key(key_head_, position), journal.update(head_, position));
      apply_update(state);
    }
  }

  void link_children() {
    descendants_.fill(0);
    first_child_.fill(-1);
    for (int64_t token = sequence_.length - 1; token >= 0; --token) {
      const int64_t parent = tokens_.parent(token);
      if (parent >= 0) descendants_[parent] += descendants_[token] + 1;
      next_sibling_[token] = std::exchange(first_child_[parent + 1], static_cast<int>(token));
    }
  }

  // Computes all that descends from `token`, given the state after it, which is used up.
  void walk_branches(int64_t token, double* state) {
    double* copy = state + key_dim_ * value_dim_;
    while (true) {
      int64_t largest = -1;
      for (int64_t child = first_child_[token + 1]; child >= 0; child = next_sibling_[child]) {
        int64_t smaller = child;
        if (largest < 0 || descendants_[child] > descendants_[largest]) std::swap(smaller, largest);
        if (smaller < 0) continue;
        std::copy(state, copy, copy);
        step(smaller, copy);
        walk_branches(smaller, copy);
      }
      if (largest < 0) return;
      step(largest, state);
      token = largest;
    }
  }

  void store(const double* state, const Tensor& states, int64_t slot) const {
    store_state(problem_.options, states, slot, head_, state);
  }

  // Unless the updates that led to it have gone to a log.
  void store_final(const double* state) const {
    if (!appends_) store(state, problem_.state_out, sequence_.write_slot);
  }

  [[nodiscard]] CompactHead record() const {
    return {problem_.state_in, sequence_.read_slot, head_, problem_.options};
  }

  [[nodiscard]] bool log_has_room(int64_t updates) const {
    return may_append(problem_.state_in, problem_.state_out, sequence_.read_slot,
                      sequence_.write_slot) &&
           record().holds(record().logged() + updates);
  }

  const Tokens& tokens_;
  const Problem& problem_;
  const Sequence& sequence_;
  const int head_, key_head_, key_dim_, value_dim_;
  bool appends_ = false;
  Update update_;
  std::array<int, GDN_MAX_DRAFTS> descendants_, next_sibling_;
  std::array<int, GDN_MAX_DRAFTS + 1> first_child_;  // from that of the incoming state on
};

}  // namespace

size_t recurrence_scratch_bytes(const Options& options, bool trees) {
  return sizeof(double) * options.key_dim * options.value_dim * (trees ? kTreeStates : 1);
}

void run_recurrence(const Tokens& tokens, int value_head, std::byte* scratch) {
  Recurrence(tokens, value_head).run(reinterpret_cast<double*>(scratch));
}

}  // namespace gdn::reference
