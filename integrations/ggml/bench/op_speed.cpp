// Times ggml's op and the adapter side by side, each as a graph of many layers on ggml's workers.
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "graph.hpp"

namespace {

using namespace ggml_test;
using Op = decltype(&ggml_gated_delta_net);

// `hot` layers share one state and one result, which stay in cache; otherwise each has its own.
class Layers {
 public:
  Layers(Op op, const Shape& shape, int layers, bool hot, int threads)
      : graph_(1, size_t{1} << 31), built_(ggml_new_graph(graph_.context())), layers_(layers) {
    Inputs in = graph_.inputs(shape);
    const ggml_tensor* first = nullptr;
    for (int layer = 0; layer < layers; ++layer) {
      if (!hot) in.state = copy_of(in.state);
      ggml_tensor* node = graph_.build(op, in, shape.slots);
      if (node == nullptr) GGML_ABORT("%s", gdn_ggml_last_error());
      if (first == nullptr) first = node;
      if (hot) node->data = first->data;
      ggml_build_forward_expand(built_, node);
    }
    plan_ = ggml_graph_plan(built_, threads, nullptr);
    plan_.work_data = static_cast<uint8_t*>(ggml_new_buffer(graph_.context(), plan_.work_size));
  }

  double microseconds_per_layer() {
    const auto start = std::chrono::steady_clock::now();
    ggml_graph_compute(built_, &plan_);
    const auto time = std::chrono::steady_clock::now() - start;
    return std::chrono::duration<double, std::micro>(time).count() / layers_;
  }

 private:
  ggml_tensor* copy_of(const ggml_tensor* t) {
    ggml_tensor* copy = ggml_dup_tensor(graph_.context(), t);
    std::ranges::copy(values(t), values(copy).begin());
    return copy;
  }

  Graph graph_;
  ggml_cgraph* built_;
  ggml_cplan plan_{};
  int layers_;
};

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void report(const Shape& shape, bool hot, int threads) {
  constexpr int kRounds = 7;
  const int layers = static_cast<int>(std::clamp<int64_t>(512 / shape.tokens, 1, 32));
  Layers theirs(ggml_gated_delta_net, shape, layers, hot, threads);
  Layers ours(gdn_ggml_gated_delta_net, shape, layers, hot, threads);
  std::vector<double> their_times;
  std::vector<double> our_times;
  for (int round = 0; round < kRounds; ++round) {
    their_times.push_back(theirs.microseconds_per_layer());
    our_times.push_back(ours.microseconds_per_layer());
  }
  const double their_time = median(their_times);
  const double our_time = median(our_times);
  std::printf("%6d %6s %10.1f %10.1f %8.2f\n", static_cast<int>(shape.tokens), hot ? "hot" : "cold",
              their_time, our_time, their_time / our_time);
}

}  // namespace

int main(int argc, char** argv) {
  const auto argument = [&](int i, int fallback) {
    return i < argc ? std::atoi(argv[i]) : fallback;
  };
  const int threads = argument(1, 1);
  Shape shape{.dim = 128,
              .key_heads = 16,
              .value_heads = argument(2, 32),
              .slots = argument(3, 1),
              .per_channel = argument(4, 0) != 0};
  if (threads < 1 || shape.value_heads < 1 || shape.slots < 1 || shape.slots > 16) {
    std::fputs("usage: ggml_op_speed [THREADS [VALUE_HEADS [K [PER_CHANNEL_GATE]]]]\n", stderr);
    return 2;
  }
  std::printf("ggml %s%s, %d threads, 16/%d heads of 128, K %d; microseconds a layer\n",
              ggml_version(),
              ggml_cpu_has_avx2() != 0 || ggml_cpu_has_neon() != 0 ? "" : " WITHOUT AVX2 or NEON",
              threads, static_cast<int>(shape.value_heads), static_cast<int>(shape.slots));
  std::printf("%6s %6s %10s %10s %8s\n", "tokens", "state", "ggml", "gdnkit", "speedup");
  for (const int tokens : {1, 2, 3, 4, 8, 16, 64, 512}) {
    shape.tokens = tokens;
    report(shape, true, threads);
    if (tokens <= 16) report(shape, false, threads);
  }
}
