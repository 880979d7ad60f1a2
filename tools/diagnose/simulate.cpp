#include "diagnose/simulate.hpp"

#include <algorithm>
#include <cmath>

#include "harness/runner/runner.hpp"

namespace diagnose {
namespace {

using harness::Case;
using harness::Indices;
using harness::Tensor;
using harness::Tensors;
using std::int64_t;
using Vector = std::vector<double>;

gdn_view view_of(Tensor& tensor) {
  return gdn_dense_view(tensor.data(), tensor.bytes(), tensor.dtype(), tensor.rank(),
                        tensor.shape().data());
}

// The two ends of a layer, which the reference computes.
class LayerEnds {
 public:
  explicit LayerEnds(const Case& c) : runner_(c, on_reference()) {}

  void convolve(Tensor& q, Tensor& k, Tensor& v) const {
    gdnkit::Call call = runner_.call();
    call.q_conv.output = view_of(q);
    call.k_conv.output = view_of(k);
    call.v_conv.output = view_of(v);
    runner_.plan().convolve(call, runner_.context());
  }

  [[nodiscard]] Tensor normalized(Tensor o) const {
    Tensor result(GDN_F32, o.shape());
    gdnkit::Call call = runner_.call();
    call.v = view_of(o);
    call.o = view_of(result);
    runner_.plan().normalize(call, runner_.context());
    return result;
  }

 private:
  static harness::Settings on_reference() {
    harness::Settings settings;
    settings.kernel = "reference";
    return settings;
  }

  harness::Runner runner_;
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// What one value head sees of one token.
struct Token {
  Vector q, k, v, decay;
  double beta;
};

class Inputs {
 public:
  Inputs(const Case& c, const Slip& slip, const LayerEnds& ends)
      : c_(c),
        slip_(slip),
        config_(c.config()),
        q_(c["q"].as(GDN_F32)),
        k_(c["k"].as(GDN_F32)),
        v_(c["v"].as(GDN_F32)) {
    if (config_.conv_width > 0) ends.convolve(q_, k_, v_);
  }

  [[nodiscard]] Token token(int64_t t, int64_t head) const {
    const int64_t key_head = config_.head_map == GDN_HEAD_MAP_TILED
                                 ? head % config_.key_heads
                                 : head / (config_.value_heads / config_.key_heads);
    const int64_t row = t * config_.value_heads + head;
    Token token = {unit(line(q_, t * config_.key_heads + key_head)),
                   unit(line(k_, t * config_.key_heads + key_head)), line(v_, row),
                   Vector(config_.key_dim), c_["beta"].at(row)};
    const double scale = std::isnan(config_.scale) ? 1 / std::sqrt(config_.key_dim) : config_.scale;
    for (double& x : token.q) x *= scale;
    for (int64_t i = 0; i < config_.key_dim; ++i) {
      const bool fresh = i == 0 || config_.per_channel_gate != 0;
      token.decay[i] = fresh ? decay(row, head, i) : token.decay[0];
    }
    if (config_.beta_form != GDN_BETA_FORM_GIVEN) token.beta = sigmoid(token.beta);
    if (config_.beta_form == GDN_BETA_FORM_2SIGMOID) token.beta *= 2;
    return token;
  }

 private:
  static Vector line(const Tensor& tensor, int64_t row) {
    const int64_t dim = tensor.shape().back();
    Vector values(dim);
    for (int64_t i = 0; i < dim; ++i) values[i] = tensor.at(row * dim + i);
    return values;
  }

  [[nodiscard]] Vector unit(Vector x) const {
    if (config_.qk_l2norm == 0) return x;
    double squares = 0;
    for (const double each : x) squares += each * each;
    const double eps = config_.l2norm_eps;
    const double length = slip_.length != nullptr ? slip_.length(squares, eps, config_.key_dim)
                                                  : std::sqrt(squares + eps);
    for (double& each : x) each /= std::max(length, config_.l2norm_floor);
    return x;
  }

  [[nodiscard]] double decay(int64_t row, int64_t head, int64_t channel) const {
    if (!c_.has("g")) return 1;
    const auto element = [&](const Tensor& tensor, int rank, int64_t first) {
      return tensor.at(tensor.rank() == rank ? first : first * config_.key_dim + channel);
    };
    double g = element(c_["g"], 2, row);
    if (config_.gate != GDN_GATE_LOG) {
      const double rate = std::exp(static_cast<double>(c_["A_log"].at(head)));
      if (c_.has("dt_bias")) g += element(c_["dt_bias"], 1, head);
      g = config_.gate == GDN_GATE_BOUNDED
              ? config_.gate_bound * sigmoid(rate * g)
              : -rate * (std::max(g, 0.0) + std::log1p(std::exp(-std::abs(g))));
    }
    return slip_.decay != nullptr ? slip_.decay(g) : std::exp(g);
  }

  const Case& c_;
  Slip slip_;
  gdnkit::Config config_;
  Tensor q_, k_, v_;
};

// Advances a [K][V] state and returns the output.
Vector step(Vector& state, const Token& token, DecayAt decay_at) {
  const size_t rows = token.k.size();
  const size_t columns = token.v.size();
  const auto decay_if = [&](DecayAt now) {
    for (size_t i = 0; now == decay_at && i < rows; ++i) {
      for (size_t j = 0; j < columns; ++j) state[i * columns + j] *= token.decay[i];
    }
  };
  const auto read = [&](const Vector& x) {
    Vector sum(columns);
    for (size_t i = 0; i < rows; ++i) {
      for (size_t j = 0; j < columns; ++j) sum[j] += x[i] * state[i * columns + j];
    }
    return sum;
  };

  decay_if(DecayAt::kStart);
  Vector u = read(token.k);
  for (size_t j = 0; j < columns; ++j) u[j] = token.beta * (token.v[j] - u[j]);
  decay_if(DecayAt::kAfterRead);
  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < columns; ++j) state[i * columns + j] += token.k[i] * u[j];
  }
  decay_if(DecayAt::kAfterUpdate);
  Vector o = read(token.q);
  decay_if(DecayAt::kAfterOutput);
  return o;
}

void store(const Vector& values, Tensor& tensor, int64_t row, int64_t head) {
  const auto count = static_cast<int64_t>(values.size());
  const int64_t first = (row * tensor.shape()[1] + head) * count;
  for (int64_t i = 0; i < count; ++i) tensor.set(first + i, static_cast<float>(values[i]));
}

// All states are [K][V] here.
Tensors recur(const Case& c, const Inputs& inputs, const Tensor& initial, DecayAt decay_at) {
  const harness::Sizes n = c.sizes();
  const Indices offsets = c.offsets();
  const Indices snapshot_at = c.has("snapshot_at") ? c["snapshot_at"].indices() : Indices();
  const bool is_tree = c.has("parent_ids");
  Tensor o(GDN_F32, {n.tokens, n.value_heads, n.value_dim});
  Tensor final_state = initial;
  Tensor snapshots(GDN_F32, {n.snapshots, n.value_heads, n.key_dim, n.value_dim});

  for (int64_t s = 0; s < n.sequences; ++s) {
    const int64_t start = offsets[s];
    const int64_t last =
        c.has("last_accepted") ? start + c["last_accepted"].index(s) : offsets[s + 1] - 1;
    for (int64_t head = 0; head < n.value_heads; ++head) {
      Vector state(n.key_dim * n.value_dim);
      const int64_t first = (s * n.value_heads + head) * n.key_dim * n.value_dim;
      for (size_t i = 0; i < state.size(); ++i) state[i] = initial.at(first + i);
      std::vector<Vector> after = {state};  // in a tree, the state after each token from -1 on
      for (int64_t t = start; t < offsets[s + 1]; ++t) {
        if (is_tree) state = after[c["parent_ids"].index(t) + 1];
        store(step(state, inputs.token(t, head), decay_at), o, t, head);
        if (is_tree) after.push_back(state);
        if (t == last) store(state, final_state, s, head);
        for (int64_t m = 0; m < n.snapshots; ++m) {
          if (snapshot_at[m] == t) store(state, snapshots, m, head);
        }
      }
    }
  }
  return {{"o", o}, {"final_state", final_state}, {"snapshots", snapshots}};
}

}  // namespace

Tensors simulate(const Case& c, const Slip& slip) {
  const gdnkit::Config config = c.config();
  const auto in_other_layout = [&](const Tensor& states) {
    return config.state_layout == GDN_STATE_LAYOUT_VK ? states.transposed() : states;
  };
  const Tensor initial = c.has("initial_state")
                             ? c["initial_state"].as(GDN_F32)
                             : Tensor(GDN_F32, c.output_shapes().at("final_state"));
  const LayerEnds ends(c);
  Tensors outputs = recur(c, Inputs(c, slip, ends), in_other_layout(initial), slip.decay_at);
  if (config.gated_norm != 0) {
    Tensor& o = outputs["o"] = ends.normalized(outputs["o"]);
    for (int64_t i = c.offsets().back() * o.row_size(); i < o.size(); ++i) o.set(i, 0);  // padding
  }
  for (const char* name : {"final_state", "snapshots"}) {
    outputs[name] = in_other_layout(outputs[name]);
  }
  return outputs;
}

}  // namespace diagnose
