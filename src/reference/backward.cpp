#include "reference/backward.hpp"

#include <algorithm>
#include <bit>

#include "reference/elements.hpp"
#include "reference/pointwise.hpp"
#include "reference/states.hpp"

namespace gdn::reference {
namespace {

// A share's memory holds, for each value head of a group: the sums for A_log and dt_bias, the
// gradient of the state, and a state for each time that a sequence can be halved.
int64_t doubles_per_share(const Options& options, int64_t longest) {
  const int64_t states = 2 + std::bit_width(static_cast<uint64_t>(longest));
  return options.group_size() *
         (1 + options.gate_dim() + states * options.key_dim * options.value_dim);
}

// The value heads of one key head go together, since the gradients of q and k sum over them.
class Group {
 public:
  Group(const Problem& problem, int key_head, double* memory)
      : problem_(problem),
        options_(problem.options),
        key_head_(key_head),
        members_(options_.group_size()),
        state_size_(options_.key_dim * options_.value_dim),
        d_A_log_(memory),
        d_dt_bias_(d_A_log_ + members_),
        d_states_(d_dt_bias_ + members_ * options_.gate_dim()) {}

  void run() {
    std::fill(d_A_log_, d_states_, 0.0);
    double* states = d_states_ + members_ * state_size_;
    for (int64_t n = 0; n < problem_.sequences; ++n) {
      sequence_ = problem_.sequence(n);
      for (int m = 0; m < members_; ++m) {
        load_state(options_, problem_.state_in, sequence_.read_slot, head(m), of(m, states));
        load_state(options_, problem_.d_state_out, n, head(m), of(m, d_states_));
      }
      if (sequence_.length > 0) reverse(sequence_.start, sequence_.length, states);
      for (int m = 0; m < members_; ++m) {
        store_state(options_, problem_.d_state_in, n, head(m), of(m, d_states_));
      }
    }
    for (int m = 0; m < members_; ++m) store_sums(m);
  }

 private:
  // What one token does to one head. `residual` is v less what k recalls, so u is beta times it.
  struct Step : Update {
    Vector q, residual;
    double beta;
  };

  [[nodiscard]] int head(int member) const { return options_.value_head_of(key_head_, member); }
  [[nodiscard]] double* of(int member, double* states) const {
    return states + member * state_size_;
  }

  [[nodiscard]] Vector row(const Tensor& tensor, int64_t token, int head, int count) const {
    Vector values{};
    for (int i = 0; tensor && i < count; ++i) {
      values[i] = Head(tensor, token, head, sequence_.index).get(i);
    }
    return values;
  }

  void store_row(const Tensor& tensor, int64_t token, int head, const double* values,
                 int count) const {
    if (tensor) Head(tensor, token, head, sequence_.index).set_channels(values, count);
  }

  [[nodiscard]] Step step_from(const double* state, Place place) const {
    Step step;
    step.q = row(problem_.q, place.token, key_head_, options_.key_dim);
    step.k = row(problem_.k, place.token, key_head_, options_.key_dim);
    if (options_.qk_l2norm) {
      l2_normalize(step.q.data(), options_);
      l2_normalize(step.k.data(), options_);
    }
    decays_at(problem_, place, step.decay.data());
    step.beta = beta_at(problem_, place);
    step.residual = row(problem_.v, place.token, place.head, options_.value_dim);
    for (int i = 0; i < options_.key_dim; ++i) {
      step.q[i] *= options_.scale;
      const double factor = step.k[i] * step.decay[i];
      for (int j = 0; j < options_.value_dim; ++j) step.residual[j] -= factor * *state++;
    }
    for (int j = 0; j < options_.value_dim; ++j) step.u[j] = step.beta * step.residual[j];
    return step;
  }

  // Takes the gradients back over these tokens. `states` are those before the first of them. The
  // later half goes first, from a copy that has been taken through the earlier half.
  void reverse(int64_t first, int64_t count, double* states) {
    double* middle = of(members_, states);
    for (; count > 1; count -= count / 2) {
      const int64_t half = first + count - count / 2;
      std::copy(states, middle, middle);
      for (int m = 0; m < members_; ++m) {
        for (int64_t token = first; token < half; ++token) {
          step_from(of(m, middle), {sequence_.index, token, head(m)})
              .apply(options_, of(m, middle));
        }
      }
      reverse(half, count / 2, middle);
    }
    Vector d_q{}, d_k{};
    for (int m = 0; m < members_; ++m) step_back(m, first, of(m, states), d_q, d_k);
    for (int i = 0; i < options_.key_dim; ++i) d_q[i] *= options_.scale;
    store_key_gradient(problem_.q, problem_.d_q, first, d_q);
    store_key_gradient(problem_.k, problem_.d_k, first, d_k);
  }

  void step_back(int member, int64_t token, const double* before, Vector& d_q, Vector& d_k) {
    const int value_dim = options_.value_dim;
    const Place place{sequence_.index, token, head(member)};
    const Step step = step_from(before, place);
    const Vector d_o = row(problem_.d_o, token, place.head, value_dim);
    double* d_state = of(member, d_states_);

    // o = S^T q, and S = decayed + k u^T
    Vector d_u{};
    for (int i = 0, at = 0; i < options_.key_dim; ++i) {
      for (int j = 0; j < value_dim; ++j, ++at) {
        d_q[i] += (step.decay[i] * before[at] + step.k[i] * step.u[j]) * d_o[j];
        d_state[at] += step.q[i] * d_o[j];
        d_k[i] += d_state[at] * step.u[j];
        d_u[j] += d_state[at] * step.k[i];
      }
    }
    // u = beta (v - decayed^T k)
    Vector d_v;
    double d_beta = 0;
    for (int j = 0; j < value_dim; ++j) {
      d_v[j] = step.beta * d_u[j];
      d_beta += d_u[j] * step.residual[j];
    }
    // decayed = diag(exp(g)) before
    Vector d_log{};
    for (int i = 0, at = 0; i < options_.key_dim; ++i) {
      for (int j = 0; j < value_dim; ++j, ++at) {
        const double decayed = step.decay[i] * before[at];
        d_k[i] -= decayed * d_v[j];
        d_state[at] -= step.k[i] * d_v[j];
        d_log[options_.per_channel_gate ? i : 0] += d_state[at] * decayed;
        d_state[at] *= step.decay[i];
      }
    }
    d_beta *= beta_slope(problem_, place);
    store_row(problem_.d_v, token, place.head, d_v.data(), value_dim);
    store_row(problem_.d_beta, token, place.head, &d_beta, 1);
    if (problem_.g) store_gate_gradient(member, place, d_log);
  }

  void store_gate_gradient(int member, Place place, Vector& gradient) {
    for (int i = 0; i < options_.gate_dim(); ++i) {
      const GateSlopes slopes = gate_slopes(problem_, place, i);
      if (gradient[i] != 0)
        d_A_log_[member] += gradient[i] * slopes.A_log;  // which may be infinite
      gradient[i] *= slopes.g;
      d_dt_bias_[member * options_.gate_dim() + (has_bias_per_channel() ? i : 0)] += gradient[i];
    }
    store_row(problem_.d_g, place.token, place.head, gradient.data(), options_.gate_dim());
  }

  void store_key_gradient(const Tensor& input, const Tensor& to, int64_t token,
                          Vector& gradient) const {
    if (options_.qk_l2norm) {
      const Vector raw = row(input, token, key_head_, options_.key_dim);
      l2_normalize_backward(raw.data(), options_, gradient.data());
    }
    store_row(to, token, key_head_, gradient.data(), options_.key_dim);
  }

  [[nodiscard]] bool has_bias_per_channel() const { return problem_.d_dt_bias.channel_stride != 0; }

  void store_sums(int member) const {
    store_row(problem_.d_A_log, 0, head(member), d_A_log_ + member, 1);
    store_row(problem_.d_dt_bias, 0, head(member), d_dt_bias_ + member * options_.gate_dim(),
              has_bias_per_channel() ? options_.key_dim : 1);
  }

  const Problem& problem_;
  const Options& options_;
  const int key_head_;
  const int members_;
  const int64_t state_size_;
  double *const d_A_log_, *const d_dt_bias_, *const d_states_;
  Sequence sequence_;
};

}  // namespace

double backward_bytes(const Options& options, const gdn_limits& limits) {
  const int shares = std::min(limits.threads, options.key_heads);
  return static_cast<double>(sizeof(double) * shares *
                             doubles_per_share(options, limits.max_seqlen));
}

void run_backward(const Problem& problem, const BackwardShare& share) {
  const Options& options = problem.options;
  const int64_t size = doubles_per_share(options, std::min(problem.longest, problem.tokens));
  for (int key_head = share.index; key_head < options.key_heads; key_head += share.count) {
    Group(problem, key_head, reinterpret_cast<double*>(share.memory) + share.index * size).run();
  }
}

}  // namespace gdn::reference
