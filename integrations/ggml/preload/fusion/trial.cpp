#include "fusion/trial.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <random>

#include "fusion/subgraph.hpp"

namespace gdn::ggml {
namespace {

constexpr std::string_view kNoMemory = "there is no memory to check it against ggml's own nodes";

std::span<float> values(Tensor t) { return {static_cast<float*>(t.data()), size_t(t.elements())}; }

std::span<float> rows_of(Tensor cache, int64_t first, int64_t count) {
  return values(cache).subspan(first * cache.ne()[0], count * cache.ne()[0]);
}

bool agree(std::span<const float> expected, std::span<const float> found, double tolerance) {
  double error = 0, size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double x = expected[i], difference = found[i] - x;
    error += difference * difference;
    size += x * x;
  }
  return error <= tolerance * tolerance * size;
}

class Trial {
 public:
  Trial(const Graph& graph, const Match& match) : graph_(graph), match_(match) {
    batch_.rows.zeroed = -1;  // or a single sequence would have no state to read
    for (int operand = 0; operand < kOperandCount; ++operand) {
      const Tensor original = match.operands[operand];
      if (!original) continue;
      Tensor& ours = operands_[operand];
      Tensor& theirs = copies_[original.get()];
      if (operand >= kStates) {
        ours = seeded_cache(original, operand);
        theirs = seeded_cache(original, operand);
        continue;
      }
      if (!theirs) theirs = operand == kRowIndices ? reversed(original) : seeded(original, operand);
      ours = theirs;
    }
  }

  bool passes(const PlannedLayer& layer, double tolerance) {
    std::vector<Tensor> nodes;
    for (const Tensor node : match_.rest) {
      if (!zeroes_a_row(node)) nodes.push_back(copy(node));
    }
    const Tensor expected = nodes.emplace_back(copy(match_.result));
    const Host& host = graph_.host();
    const Api& api = host.api();
    ggml_cgraph* theirs = host.graph_of(scratch_, nodes);
    const std::unique_ptr<ggml_gallocr, void (*)(ggml_gallocr*)> allocator(
        api.gallocr_new(api.backend_cpu_buffer_type()), api.gallocr_free);
    require(api.gallocr_alloc_graph(allocator.get(), theirs), kNoMemory);
    host.compute(theirs);

    const Tensor fused = leaf_like(match_.result);
    make_layer_node(fused, host.numbers(), layer, batch_, operands_, nullptr);
    compute_layer(fused, layer, 0, 1);
    return agree(values(expected), values(fused), tolerance) && caches_agree(kStates, tolerance) &&
           caches_agree(kHistories, tolerance);
  }

 private:
  [[nodiscard]] bool zeroes_a_row(Tensor node) const {
    return node.view_source() != nullptr &&
           (graph_.op(node) == "FILL" || graph_.op(node) == "SCALE");
  }

  // With calloc, the rows of a large cache that the batch does not use take no physical memory.
  Tensor leaf_like(Tensor like) {
    const std::span ne = like.ne();
    const Tensor t = scratch_.tensor(ne[0], ne[1], ne[2], ne[3], like.type());
    t.data() = memory_.emplace_back(std::calloc(t.elements(), kElementBytes), std::free).get();
    require(t.data() != nullptr, kNoMemory);
    return t;
  }

  static void fill(std::span<float> numbers, int seed) {
    std::minstd_rand random(seed + 1);
    for (float& x : numbers) x = static_cast<float>(random()) * 0x1p-30F - 1;
  }

  Tensor seeded(Tensor like, int seed) {
    const Tensor t = leaf_like(like);
    fill(values(t), seed);
    return t;
  }

  Tensor seeded_cache(Tensor like, int seed) {
    const Tensor cache = leaf_like(like);
    fill(rows_of(cache, batch_.rows.first, batch_.rows.count), seed);
    return cache;
  }

  Tensor reversed(Tensor like) {
    const Tensor t = leaf_like(like);
    const Rows& rows = batch_.rows;
    for (int32_t i = 0; i < rows.count; ++i) {
      static_cast<int32_t*>(t.data())[i] = rows.first + rows.count - 1 - i;
    }
    return t;
  }

  Tensor copy(Tensor original) {
    Tensor& t = copies_[original.get()];
    if (t) return t;
    if (original == match_.op) return t = native_op();

    t = scratch_.tensor(1, 1, 1, 1);
    std::ranges::copy(original.fields(), t.fields().begin());
    if (graph_.op(original) == "NONE" && original.data() != nullptr) return t;  // a weight
    t.buffer() = nullptr;
    t.data() = nullptr;
    for (ggml_tensor*& source : t.sources()) {
      if (source != nullptr) source = copy(source).get();
    }
    if (t.view_source() == nullptr) return t;
    const Tensor base = copy(t.view_source());
    t.view_source() = base.get();
    if (base.data() != nullptr) t.data() = static_cast<std::byte*>(base.data()) + t.view_offset();
    return t;
  }

  Tensor native_op() {
    const Host& host = graph_.host();
    Sources sources = sources_of(match_.op);
    const int64_t slots = slots_of_result(match_.op, checked_shape(sources), host.form());
    for (Tensor& source : sources) source = source ? copy(source) : source;
    return host.native_op(scratch_.context(), sources, slots);
  }

  bool caches_agree(int operand, double tolerance) {
    const Rows& rows = batch_.rows;
    for (int64_t age = 0; rows.count > 0 && age < rows.ages; ++age) {
      const int64_t first = rows.at(0, age), count = age == 0 ? rows.count : batch_.sequences;
      if (!agree(rows_of(copy(match_.operands[operand]), first, count),
                 rows_of(operands_[operand], first, count), tolerance)) {
        return false;
      }
    }
    return true;
  }

  const Graph& graph_;
  const Match& match_;
  Batch batch_ = match_.batch;
  Scratch scratch_{graph_.host().library(), /*holds_data=*/false};
  std::vector<std::unique_ptr<void, void (*)(void*)>> memory_;
  std::map<ggml_tensor*, Tensor> copies_;  // for ggml's side
  Operands operands_;                      // for ours
};

}  // namespace

bool passes_trial(const Graph& graph, const Match& match, const PlannedLayer& layer,
                  double tolerance) {
  // With the views that they use, more would not fit a graph of ggml's usual size.
  require(match.rest.size() <= 1000, "it has too many nodes to check");
  return Trial(graph, match).passes(layer, tolerance);
}

}  // namespace gdn::ggml
