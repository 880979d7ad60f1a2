// A linear-attention layer in ggml's nodes, in each of the forms that llama.cpp's versions and
// architectures give it, with seeded weights and caches.
#pragma once

#include <ggml-alloc.h>
#include <ggml-backend.h>

#include <functional>
#include <string_view>

#include "graph.hpp"

namespace ggml_test {

// Gets each named tensor as it is built, and returns the one to go on with.
class LayerGraph;
using Edit = std::function<ggml_tensor*(LayerGraph&, ggml_tensor*)>;

struct LayerForm {
  int64_t dim = 16, key_heads = 2, value_heads = 4, conv_width = 4;
  int64_t tokens = 3, sequences = 2;

  int64_t cells = 6, first = 1, ages = 1, zeroed = -1;
  std::vector<int32_t> rows = {1, 2};  // those beyond `sequences` are idle

  bool kimi = false;  // a convolution each, a gate for each channel, and copies
  bool bounded = false, grouped = false, rms_l2norm = false, scatter = false, stateless = false;

  enum { kNever, kBeforeAllocating, kAfterAllocating } observed = kNever;
  std::string_view edited = {};
  Edit edit = {};
};

struct LayerResult {
  std::vector<float> numbers;  // the output, the caches and whatever was kept
  int layer_nodes = 0;         // that compute, other than the projections
};

class LayerGraph {
 public:
  explicit LayerGraph(const LayerForm& form) : f_(form), tokens_(f_.tokens * f_.sequences) {
    const int64_t channels = (2 * f_.key_heads + f_.value_heads) * f_.dim;
    states = weights(f_.dim * f_.dim * f_.value_heads, f_.cells * f_.ages);
    histories = weights(channels * (f_.conv_width - 1), f_.cells * f_.ages);
    x_ = weights(kWidth, tokens_);
    rows_ = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, std::ssize(f_.rows));
    ggml_set_input(rows_);
    rows_ = ggml_view_1d(ctx, rows_, rows_->ne[0], 0);

    ggml_tensor* out = gated_norm(recurrence(channels));
    keep(ggml_mul_mat(ctx, weights(out->ne[0], kWidth), out));
  }

  // The preload library sees only a graph that goes through a scheduler.
  LayerResult run(bool scheduled, int threads = 1) {
    const Owner<ggml_backend> cpu(ggml_backend_cpu_init(), ggml_backend_free);
    ggml_backend_t backend = cpu.get();
    ggml_backend_cpu_set_n_threads(backend, threads);
    const Owner<ggml_gallocr> allocator(ggml_gallocr_new(ggml_backend_cpu_buffer_type()),
                                        ggml_gallocr_free);
    const Owner<ggml_backend_sched> scheduler(
        ggml_backend_sched_new(&backend, nullptr, 1, GGML_DEFAULT_GRAPH_SIZE, false, true),
        ggml_backend_sched_free);
    const auto observe = [&] {
      ggml_backend_sched_set_eval_callback(
          scheduler.get(), [](ggml_tensor*, bool, void*) { return true; }, nullptr);
    };
    if (f_.observed == LayerForm::kBeforeAllocating) observe();
    GGML_ASSERT(scheduled ? ggml_backend_sched_reserve(scheduler.get(), graph_) &&
                                ggml_backend_sched_alloc_graph(scheduler.get(), graph_)
                          : ggml_gallocr_alloc_graph(allocator.get(), graph_));
    if (f_.observed == LayerForm::kAfterAllocating) observe();
    GGML_ASSERT(rows_->ne[0] == std::ssize(f_.rows));  // llama.cpp reuses a graph by this view
    if (!f_.stateless) ggml_backend_tensor_set(rows_, f_.rows.data(), 0, ggml_nbytes(rows_));
    GGML_ASSERT((scheduled ? ggml_backend_sched_graph_compute(scheduler.get(), graph_)
                           : ggml_backend_graph_compute(backend, graph_)) == GGML_STATUS_SUCCESS);

    LayerResult result;
    kept_.insert(kept_.end(), {states, histories});
    for (const ggml_tensor* t : kept_) {
      result.numbers.insert(result.numbers.end(), values(t).begin(), values(t).end());
    }
    for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) {
      const ggml_op op = ggml_graph_node(graph_, i)->op;
      result.layer_nodes += op != GGML_OP_MUL_MAT && op != GGML_OP_VIEW && op != GGML_OP_RESHAPE;
    }
    return result;
  }

  ggml_tensor* weights(int64_t ne0, int64_t ne1 = 1, float low = -0.5F, float high = 0.5F) {
    ggml_tensor* t = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, ne0, ne1);
    const auto& buffer = buffers_.emplace_back(
        ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), ggml_nbytes(t)),
        ggml_backend_buffer_free);
    ggml_backend_tensor_alloc(buffer.get(), t, ggml_backend_buffer_get_base(buffer.get()));
    for (float& x : values(t)) x = uniform(random_, low, high);
    return t;
  }

  ggml_tensor* compute(ggml_tensor* t) {
    ggml_build_forward_expand(graph_, t);
    return t;
  }

  ggml_tensor* keep(ggml_tensor* t) {
    ggml_set_output(t);
    return kept_.emplace_back(compute(t));
  }

 private:
  template <class T>
  using Owner = std::unique_ptr<T, void (*)(T*)>;
  static constexpr int64_t kWidth = 8;
  static constexpr size_t kFloat = sizeof(float);

  ggml_tensor* named(std::string_view name, ggml_tensor* t) {
    return name == f_.edited ? f_.edit(*this, t) : t;
  }

  ggml_tensor* project(int64_t size) { return ggml_mul_mat(ctx, weights(kWidth, size), x_); }

  ggml_tensor* by_head(ggml_tensor* t, int64_t size) {
    return ggml_reshape_4d(ctx, t, size, ggml_nelements(t) / size / tokens_, f_.tokens,
                           f_.sequences);
  }

  // Columns of the batch's rows.
  ggml_tensor* place(ggml_tensor* cache, int64_t column, int64_t size, int64_t age) {
    const size_t row = cache->nb[1];
    return named("place", ggml_view_2d(ctx, cache, size, f_.sequences, row,
                                       (f_.first + age * f_.cells) * row + column * kFloat));
  }

  ggml_tensor* read(ggml_tensor* cache) {
    const int64_t size = cache->ne[0], count = std::ssize(f_.rows);
    const size_t row = cache->nb[1];
    if (f_.stateless) {
      ggml_tensor* shape = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, size, f_.sequences);
      return named("zeros", ggml_fill(ctx, shape, 0));
    }
    ggml_tensor* zeroed =
        ggml_view_1d(ctx, cache, f_.zeroed < 0 ? 0 : size, std::max<int64_t>(f_.zeroed, 0) * row);
    compute(named("zeroing", f_.scatter ? ggml_fill_inplace(ctx, zeroed, 0)
                                        : ggml_scale_inplace(ctx, zeroed, 0)));
    ggml_tensor* all = named("gathered", ggml_get_rows(ctx, cache, rows_));
    const int64_t idle = count - f_.sequences;
    compute(ggml_cpy(ctx, ggml_view_2d(ctx, all, size, idle, row, f_.sequences * row),
                     ggml_view_2d(ctx, cache, size, idle, row, (f_.first + f_.sequences) * row)));
    return ggml_view_2d(ctx, all, size, f_.sequences, row, 0);
  }

  [[nodiscard]] int64_t ages_written() const {
    return f_.stateless ? 0 : std::min(f_.ages, f_.tokens);
  }

  void write_history(ggml_tensor* joined, int64_t column) {
    const int64_t kept = f_.conv_width - 1, channels = joined->ne[1], ages = ages_written();
    const size_t row = histories->nb[1];
    for (int64_t age = 0; age < (f_.scatter ? 0 : ages); ++age) {
      ggml_tensor* window = ggml_view_3d(ctx, joined, kept, channels, f_.sequences, joined->nb[1],
                                         joined->nb[2], (f_.tokens - age) * kFloat);
      compute(
          ggml_cpy(ctx, named("history", window), place(histories, column, kept * channels, age)));
    }
    if (!f_.scatter || ages == 0) return;
    const auto last = static_cast<float>(ages - 1);
    ggml_tensor* order = ggml_scale_bias(ctx, ggml_arange(ctx, 0, last + 1, 1), -1, last);
    ggml_tensor* windows =
        ggml_view_4d(ctx, joined, kept, 1, channels, f_.sequences, kFloat, joined->nb[1],
                     joined->nb[2], (f_.tokens - ages + 1) * kFloat);
    windows->ne[1] = ages;  // they overlap, which ggml 0.12 refuses to build
    compute(ggml_set_rows(
        ctx,
        ggml_view_4d(ctx, histories, kept, f_.ages, channels, f_.sequences, f_.cells * row,
                     kept * kFloat, row, f_.first * row + column * kFloat),
        windows, ggml_cast(ctx, named("order", order), GGML_TYPE_I32)));
  }

  ggml_tensor* convolve(ggml_tensor* history, int64_t first, int64_t channels) {
    const int64_t kept = f_.conv_width - 1;
    ggml_tensor* before = ggml_view_3d(ctx, history, kept, channels, f_.sequences, kept * kFloat,
                                       history->nb[1], first * kept * kFloat);
    ggml_tensor* input = named("projection", project(channels));
    input = ggml_reshape_3d(ctx, input, channels, f_.tokens, f_.sequences);
    ggml_tensor* joined = ggml_concat(ctx, before, ggml_transpose(ctx, input), 0);
    write_history(joined, first * kept);
    ggml_tensor* taps = named("taps", weights(f_.conv_width, channels));
    return named("activated", ggml_silu(ctx, named("convolved", ggml_ssm_conv(ctx, joined, taps))));
  }

  ggml_tensor* key_like(ggml_tensor* t, std::string_view name) {
    constexpr float kEpsilon = 0.05F;  // large, so that the two norms differ
    const auto dim = static_cast<float>(f_.dim);
    t = f_.rms_l2norm ? ggml_scale(ctx, ggml_rms_norm(ctx, t, kEpsilon / dim), 1 / std::sqrt(dim))
                      : ggml_l2_norm(ctx, t, 8 * kEpsilon);
    t = named(name, t);
    if (!f_.grouped) return t;
    t = ggml_reshape_3d(ctx, t, f_.dim, 1, f_.key_heads * tokens_);
    return by_head(ggml_repeat_4d(ctx, t, f_.dim, f_.value_heads / f_.key_heads, t->ne[2], 1),
                   f_.dim);
  }

  // Heads that lie in groups among other numbers, as Qwen3-Next's do.
  ggml_tensor* head_numbers(int64_t size) {
    if (!f_.grouped) return by_head(project(size * f_.value_heads), size);
    const int64_t group = size * f_.value_heads / f_.key_heads;
    ggml_tensor* both = project(2 * group * f_.key_heads);
    return by_head(ggml_cont(ctx, ggml_view_2d(ctx, both, group, f_.key_heads * tokens_,
                                               2 * group * kFloat, group * kFloat)),
                   size);
  }

  ggml_tensor* gate() {
    const int64_t size = f_.kimi ? f_.dim : 1;
    ggml_tensor* sum = ggml_add(ctx, head_numbers(size), weights(size, f_.value_heads));
    ggml_tensor* rates = named("rates", weights(1, f_.value_heads, -1, -0.1F));
    if (!f_.bounded) return ggml_mul(ctx, ggml_softplus(ctx, sum), rates);
    return ggml_scale(ctx, ggml_sigmoid(ctx, ggml_scale(ctx, ggml_mul(ctx, sum, rates), -1)), -2);
  }

  std::array<ggml_tensor*, 3> convolved_qkv(int64_t channels) {
    ggml_tensor* history = read(histories);
    ggml_tensor* all = f_.kimi ? nullptr : convolve(history, 0, channels);
    std::array<ggml_tensor*, 3> qkv{};
    for (int part = 0; part < 3; ++part) {
      const int64_t heads = part < 2 ? f_.key_heads : f_.value_heads;
      const int64_t first = part * f_.key_heads * f_.dim;
      qkv[part] = f_.kimi ? by_head(convolve(history, first, heads * f_.dim), f_.dim)
                          : ggml_view_4d(ctx, all, f_.dim, heads, f_.tokens, f_.sequences,
                                         f_.dim * kFloat, all->nb[1], all->nb[2], first * kFloat);
    }
    return qkv;
  }

  void write_states(ggml_tensor* op, size_t offset) {
    const int64_t size = states->ne[0], ages = ages_written();
    const size_t row = states->nb[1], slot = row * f_.sequences;
    const size_t step = GDN_GGML_TAKES_K ? slot : -slot;
    if (!GDN_GGML_TAKES_K) offset += (f_.ages - 1) * slot;
    for (int64_t age = 0; age < (f_.scatter ? 0 : ages); ++age) {
      ggml_tensor* after = ggml_view_1d(ctx, op, size * f_.sequences, offset + age * step);
      compute(named("state write", ggml_cpy(ctx, after, place(states, 0, size, age))));
    }
    if (!f_.scatter || ages == 0) return;
    ggml_tensor* all = ggml_view_3d(ctx, op, size, f_.sequences, 1, row, step, offset);
    all->ne[2] = ages;  // the step may be backwards
    compute(ggml_cpy(
        ctx, all,
        ggml_view_3d(ctx, states, size, f_.sequences, ages, row, f_.cells * row, f_.first * row)));
  }

  ggml_tensor* recurrence(int64_t channels) {
    auto [q, k, v] = convolved_qkv(channels);
    q = key_like(q, "q");
    k = key_like(k, "k");
    ggml_tensor* g = named("gate", gate());
    ggml_tensor* beta = named("beta", ggml_sigmoid(ctx, head_numbers(1)));
    const int64_t outputs = f_.dim * f_.value_heads * tokens_;
#if GDN_GGML_TAKES_K
    ggml_tensor* state =
        ggml_reshape_4d(ctx, read(states), f_.dim, f_.dim, f_.value_heads, f_.sequences);
    ggml_tensor* op = ggml_gated_delta_net(ctx, q, k, v, g, beta, state, f_.ages);
#else
    ggml_tensor* state = ggml_reshape_3d(ctx, read(states), states->ne[0], 1, f_.sequences);
    if (f_.ages > 1) state = ggml_pad(ctx, state, 0, static_cast<int>(f_.ages) - 1, 0, 0);
    ggml_tensor* op = ggml_gated_delta_net(ctx, q, k, v, g, beta, state);
#endif
    write_states(op, outputs * kFloat);
    return named("outputs", by_head(ggml_view_1d(ctx, op, outputs, 0), f_.dim));
  }

  ggml_tensor* gated_norm(ggml_tensor* o) {
    o = named("normalized", ggml_rms_norm(ctx, f_.kimi ? ggml_cont(ctx, o) : o, 1e-3F));
    o = ggml_mul(ctx, o, named("norm weight", weights(f_.dim, 1, 0.5F, 1.5F)));
    ggml_tensor* z = head_numbers(f_.dim);
    o = ggml_mul(ctx, o, named("z", f_.kimi ? ggml_sigmoid(ctx, z) : ggml_silu(ctx, z)));
    return (f_.kimi ? ggml_cont_2d : ggml_reshape_2d)(ctx, o, f_.dim * f_.value_heads, tokens_);
  }

  const LayerForm f_;
  const int64_t tokens_;
  std::mt19937 random_{13};
  Owner<ggml_context> context_{ggml_init({size_t{1} << 20, nullptr, true}), ggml_free};
  std::vector<Owner<ggml_backend_buffer>> buffers_;
  ggml_cgraph* graph_ = ggml_new_graph(context_.get());
  ggml_tensor *x_, *rows_;
  std::vector<ggml_tensor*> kept_;

 public:
  ggml_context* const ctx = context_.get();
  ggml_tensor *states, *histories;
};

}  // namespace ggml_test
