#include "wrong_kernel.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace testing_cli {
namespace {

using harness::Tensor;
using std::int64_t;
using Floats = std::vector<float>;

float silu(float x) { return x / (1 + std::exp(-x)); }
float dot(const Floats& a, const Floats& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.F);
}

class Kernel {
 public:
  Kernel(const harness::Case& c, Bug bug)
      : c_(c), n_(c.sizes()), config_(c.config()), offsets_(c.offsets()), bug_(bug) {}

  harness::Tensors run() {
    const auto shapes = c_.output_shapes();
    Tensor o(GDN_F32, shapes.at("o"));
    Tensor final_state(GDN_F32, shapes.at("final_state"));
    Tensor snapshots(GDN_F32, shapes.at(n_.snapshots > 0 ? "snapshots" : "final_state"));
    for (sequence_ = 0; sequence_ < n_.sequences; ++sequence_) {
      const int64_t start = offsets_[sequence_];
      const int64_t end = offsets_[sequence_ + 1];
      for (head_ = 0; head_ < n_.value_heads; ++head_) {
        std::map<int64_t, State> after = {{start - 1, initial_state()}};
        for (int64_t t = start; t < end; ++t) {
          after[t] = after[parent(t)];
          const Floats out = advance(after[t], t);
          for (int64_t j = 0; j < n_.value_dim; ++j) o.set(row(t) * n_.value_dim + j, out[j]);
        }
        const bool commits = c_.has("last_accepted");
        store(after[commits ? start + c_["last_accepted"].index(sequence_) : end - 1], final_state,
              sequence_);
        for (int64_t m = 0; m < n_.snapshots; ++m) {
          const int64_t t = c_["snapshot_at"].index(m);
          const int64_t slot = bug_ == Bug::kReversesSnapshots ? n_.snapshots - 1 - m : m;
          if (t >= start && t < end) store(after[t], snapshots, slot);
        }
      }
    }
    harness::Tensors outputs = {{"o", o}, {"final_state", final_state}};
    if (n_.snapshots > 0) outputs["snapshots"] = snapshots;
    return outputs;
  }

 private:
  using State = std::vector<Floats>;  // [V][K]

  [[nodiscard]] int64_t row(int64_t t) const { return t * n_.value_heads + head_; }

  [[nodiscard]] int64_t parent(int64_t t) const {
    const bool tree = c_.has("parent_ids") && bug_ != Bug::kIgnoresParents;
    return tree && t >= offsets_[sequence_] ? offsets_[sequence_] + c_["parent_ids"].index(t)
                                            : t - 1;
  }

  [[nodiscard]] int64_t place(int64_t slot, int64_t i, int64_t j, Bug transposing) const {
    const bool wrong = bug_ == transposing || bug_ == Bug::kTransposesBoth;
    const bool vk = (config_.state_layout == GDN_STATE_LAYOUT_VK) != wrong;
    return row(slot) * n_.key_dim * n_.value_dim + (vk ? j * n_.key_dim + i : i * n_.value_dim + j);
  }

  [[nodiscard]] State initial_state() const {
    State state(n_.value_dim, Floats(n_.key_dim));
    if (!c_.has("initial_state") || bug_ == Bug::kIgnoresInitialState) return state;
    for (int64_t e = 0; e < n_.key_dim * n_.value_dim; ++e) {
      const auto [j, i] = std::ldiv(e, n_.key_dim);
      state[j][i] = c_["initial_state"].at(place(sequence_, i, j, Bug::kReadsTransposed));
    }
    return state;
  }

  void store(const State& state, Tensor& to, int64_t slot) const {
    for (int64_t e = 0; e < n_.key_dim * n_.value_dim; ++e) {
      const auto [j, i] = std::ldiv(e, n_.key_dim);
      to.set(place(slot, i, j, Bug::kWritesTransposed), state[j][i]);
    }
  }

  // `first_channel` is where the tensor starts among the convolution's channels.
  [[nodiscard]] Floats input(const Tensor& x, int64_t t, int64_t head,
                             int64_t first_channel) const {
    const int64_t width = n_.conv_width;
    const int64_t start = offsets_[sequence_];
    Floats values(x.shape()[2]);
    int64_t column = head * x.shape()[2];
    for (float& value : values) {
      const int64_t channel = first_channel + column;
      value = width > 0 ? c_["conv_bias"].at(channel) : x.at(t * x.row_size() + column);
      for (int64_t tap = width - 1, s = t; tap >= 0; --tap, s = parent(s)) {
        const int64_t history_end = (sequence_ * n_.channels() + channel + 1) * (width - 1);
        value += c_["conv_weight"].at(channel * width + tap) *
                 (s >= start ? x.at(s * x.row_size() + column)
                             : c_["initial_history"].at(history_end + s - start));
      }
      if (width > 0) value = silu(value);
      ++column;
    }
    return values;
  }

  [[nodiscard]] Floats normalized(Floats x) const {
    if (config_.qk_l2norm == 0) return x;
    const auto eps = static_cast<float>(config_.l2norm_eps);
    float length = std::sqrt(dot(x, x) + eps);
    if (bug_ == Bug::kEpsilonOutsideRoot) length = std::sqrt(dot(x, x)) + eps;
    if (bug_ == Bug::kEpsilonAsMax) length = std::max(std::sqrt(dot(x, x)), eps);
    const auto count = static_cast<float>(x.size());
    if (bug_ == Bug::kEpsilonOnMean) length = std::sqrt(dot(x, x) / count + eps) * std::sqrt(count);
    for (float& each : x) each /= length;
    return x;
  }

  [[nodiscard]] Floats decays(int64_t t) const {
    Floats factors(n_.key_dim);
    const int64_t gates = config_.per_channel_gate != 0 ? n_.key_dim : 1;
    for (int64_t i = 0; i < n_.key_dim; ++i) {
      float g = c_["g"].at(row(t) * gates + i % gates);
      if (config_.gate == GDN_GATE_SOFTPLUS) {
        g += c_["dt_bias"].at(head_ * gates + i % gates);
        g = -std::exp(c_["A_log"].at(head_)) * std::log1p(std::exp(g));
      }
      if (bug_ == Bug::kExponentiatesTwice) g = std::exp(g);
      factors[i] = bug_ == Bug::kMultipliesByGate ? g : std::exp(g);
    }
    return factors;
  }

  Floats advance(State& state, int64_t t) const {
    const bool tiled = (config_.head_map == GDN_HEAD_MAP_TILED) != (bug_ == Bug::kOtherHeadMap);
    const int64_t key_head = tiled ? head_ % n_.key_heads : head_ * n_.key_heads / n_.value_heads;
    const int64_t keys = n_.key_heads * n_.key_dim;
    const Floats q = normalized(input(c_["q"], t, key_head, 0));
    const Floats k = normalized(input(c_["k"], t, key_head, keys));
    const Floats v = input(c_["v"], t, head_, 2 * keys);
    const Floats factors = decays(t);
    float beta = c_["beta"].at(row(t));
    if (config_.beta_form == GDN_BETA_FORM_SIGMOID) beta = 1 / (1 + std::exp(-beta));
    if (bug_ == Bug::kHalvesBeta) beta /= 2;
    const float scale = bug_ == Bug::kNoScale ? 1 : 1 / std::sqrt(static_cast<float>(n_.key_dim));

    Floats out(n_.value_dim);
    for (int64_t j = 0; j < n_.value_dim; ++j) {
      Floats& column = state[j];
      const auto decay = [&] {
        for (int64_t i = 0; i < n_.key_dim; ++i) column[i] *= factors[i];
      };
      if (bug_ < Bug::kDecaysAfterRead || bug_ > Bug::kDecaysAfterOutput) decay();
      const float u = beta * (v[j] - dot(column, k));
      if (bug_ == Bug::kDecaysAfterRead) decay();
      for (int64_t i = 0; i < n_.key_dim; ++i) column[i] += k[i] * u;
      if (bug_ == Bug::kDecaysAfterUpdate) decay();
      out[j] = scale * dot(column, q);
      if (bug_ == Bug::kDecaysAfterOutput) decay();
    }
    if (!c_.has("z")) return out;
    const auto rms = static_cast<float>(std::sqrt(dot(out, out) / out.size() + config_.norm_eps));
    for (int64_t j = 0; j < n_.value_dim; ++j) {
      out[j] *= c_["norm_weight"].at(j) * silu(c_["z"].at(row(t) * n_.value_dim + j)) / rms;
    }
    return out;
  }

  const harness::Case& c_;
  harness::Sizes n_;
  gdnkit::Config config_;
  harness::Indices offsets_;
  Bug bug_;
  int64_t sequence_ = 0;
  int64_t head_ = 0;
};

}  // namespace

harness::Tensors wrong_kernel(const harness::Case& c, Bug bug) { return Kernel(c, bug).run(); }

}  // namespace testing_cli
