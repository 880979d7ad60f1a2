#include "fusion/traffic.hpp"

#include <algorithm>
#include <map>

namespace gdn::ggml {
namespace {

constexpr std::string_view kUnknownRead = "it reads its cache in an unknown way";
constexpr std::string_view kUnknownWrite = "it writes its cache in an unknown way";

// llama.cpp zeroes a row, gathers rows, and then writes back those that do not advance and the new
// values of those that do. The fused node does all that at once, so that order must hold.
class TrafficMatcher {
 public:
  TrafficMatcher(Subgraph& subgraph, std::span<Carried> parts, const Batch& batch)
      : subgraph_(subgraph),
        graph_(subgraph.graph()),
        parts_(parts),
        batch_(batch),
        rows_written_(parts.size()) {}

  Traffic match() {
    if (std::ranges::all_of(parts_, [&](const Carried& part) { return is_zeros(part); })) return {};
    for (Carried& part : parts_) match_read(part);

    const std::vector<Tensor> nodes = graph_.accessors(found_.cache);
    auto node = nodes.begin();
    if (graph_.op(*node) != "GET_ROWS") match_zeroing(subgraph_.absorb(*node++));
    while (node != nodes.end() && graph_.op(*node) == "GET_ROWS") {
      first_index(subgraph_.absorb(*node++));
    }
    while (node != nodes.end()) match_write(subgraph_.absorb(*node++));
    find_rows();
    return found_;
  }

 private:
  [[nodiscard]] int64_t row_size() const { return found_.cache.ne()[0]; }

  bool is_zeros(const Carried& part) {
    const Tensor fill = subgraph_.take_if(subgraph_.window(part.incoming).base, "FILL");
    return fill && parameter<float>(fill, 0) == 0 && graph_.op(fill.source(0)) == "NONE";
  }

  // Where in the list of row indices those of this GET_ROWS begin.
  int64_t first_index(Tensor gather) {
    require(graph_.op(gather) == "GET_ROWS", kUnknownRead);
    const Window cache = subgraph_.window(gather.source(0));
    const Window indices = subgraph_.window(gather.source(1), kI32);
    if (!found_.cache) {
      found_.cache = cache.base;
      found_.indices = indices.base;
    }
    require(cache.base == found_.cache && cache.is_whole() && graph_.op(cache.base) == "NONE" &&
                std::ranges::equal(gather.source(0).ne(), cache.base.ne()) &&
                cache.base.elements() == row_size() * cache.base.ne()[1] &&
                indices.base == found_.indices && graph_.op(indices.base) == "NONE" &&
                indices.order == dense(gather.ne()[1]),
            kUnknownRead);
    require(graph_.host().is_in_host_memory(cache.base), "its cache is not in host memory");
    return indices.offset;
  }

  // The columns of a cache's rows that a part takes up, for every sequence.
  [[nodiscard]] Order in_rows(const Carried& part) const {
    return {{part.size, 1}, {batch_.sequences, row_size()}};
  }

  void match_read(Carried& part) {
    const Window read = subgraph_.window(subgraph_.origin(part.incoming));
    require(first_index(read.base) == 0 && read.order == in_rows(part) &&
                read.offset + part.size <= row_size(),
            kUnknownRead);
    part.column = read.offset;
  }

  void match_zeroing(Tensor node) {
    const std::string_view op = graph_.op(node);
    require((op == "FILL" || (op == "SCALE" && parameter<float>(node, 1) == 0)) &&
                parameter<float>(node, 0) == 0 && node.view_source() == found_.cache.get(),
            "its cache is used elsewhere");
    if (node.elements() == 0) return;
    const Window row = subgraph_.window(node.source(0));
    require(row.order == dense(row_size()) && row.offset % row_size() == 0, kUnknownWrite);
    found_.rows.zeroed = static_cast<int32_t>(row.offset / row_size());
  }

  void match_write(Tensor node) {
    const std::string_view op = graph_.op(node);
    require((op == "CPY" || op == "SET_ROWS") && node.view_source() == found_.cache.get(),
            "its cache is used elsewhere");
    if (op == "SET_ROWS") return match_scatter(node);
    if (node.elements() == 0) return;
    Window from = subgraph_.window(node.source(0));
    Window to = subgraph_.window(node.source(1));
    if (graph_.op(from.base) == "GET_ROWS") return match_idle_rows(from, to, node.elements());

    // One copy may hold several ages, on the third axis of both sides.
    const int64_t ages = node.elements() / (part_held_by(from.base).size * batch_.sequences);
    if (ages <= 1) return match_age(from, to);
    const Tensor source = node.source(0), target = node.source(1);
    require(
        source.ne()[2] == ages && target.ne()[2] == ages && source.ne()[3] * target.ne()[3] == 1,
        kUnknownWrite);
    from.order = {axis_of(source, 0), axis_of(source, 1)};
    to.order = {axis_of(target, 0), axis_of(target, 1)};
    for (int64_t age = 0; age < ages; ++age) {
      match_age(from, to);
      from.offset += axis_of(source, 2).stride;
      to.offset += axis_of(target, 2).stride;
    }
  }

  // The rows that lie between a batch's are moved out of its way.
  void match_idle_rows(const Window& from, const Window& to, int64_t elements) {
    require(idle_rows_ == 0 && from.order == dense(elements) && to.order == from.order &&
                elements % row_size() == 0 && to.offset % row_size() == 0 &&
                first_index(from.base) * row_size() + from.offset == batch_.sequences * row_size(),
            kUnknownWrite);
    idle_rows_ = elements / row_size();
    first_idle_row_ = to.offset / row_size();
  }

  // SET_ROWS has the ages on its second axis, and their places are cast(scale(arange)).
  void match_scatter(Tensor node) {
    const Tensor source = node.source(0), target = node.source(2);
    const Window places = subgraph_.window(node.source(1), kI32);
    require(graph_.op(places.base) == "CPY" && places.order == dense(source.ne()[1]) &&
                node.source(1).ne()[0] == source.ne()[1],
            kUnknownWrite);
    const Tensor cast = subgraph_.absorb(places.base);
    const Tensor scale = subgraph_.take(cast.source(0), "SCALE", "the order of its snapshots");
    const Tensor range = subgraph_.take(scale.source(0), "ARANGE", "the order of its snapshots");

    const auto layer_of = [&](Tensor t, int64_t index) {
      const Window all = subgraph_.window(t);
      return Window{all.base,
                    all.offset + index * axis_of(t, 1).stride,
                    {axis_of(t, 0), axis_of(t, 2), axis_of(t, 3)}};
    };
    for (int64_t i = 0; i < source.ne()[1]; ++i) {
      const float x = parameter<float>(range, 0) + parameter<float>(range, 2) * (places.offset + i);
      const float place = x * parameter<float>(scale, 0) + parameter<float>(scale, 1);
      require(place >= 0 && place < target.ne()[1], kUnknownWrite);
      match_age(layer_of(source, i), layer_of(target, static_cast<int64_t>(place)));
    }
  }

  Carried& part_held_by(Tensor holder) {
    const auto part = std::ranges::find(parts_, holder, &Carried::holder);
    require(part != parts_.end(), "its cache is used elsewhere");
    return *part;
  }

  void match_age(const Window& from, const Window& to) {
    const Carried& part = part_held_by(from.base);
    const int64_t distance = from.offset - part.newest_offset;
    const int64_t age = distance / part.age_step;
    require(from.order == part.order && distance % part.age_step == 0 && age >= 0 &&
                age < part.ages && to.order == in_rows(part) &&
                to.offset % row_size() == part.column,
            kUnknownWrite);
    // Before 1.0, llama.cpp also copies ages from before the batch, for which the op has no state.
    if (age >= batch_.tokens) return;
    auto& rows = rows_written_[&part - parts_.data()];
    require(rows.emplace(age, to.offset / row_size()).second, kUnknownWrite);
  }

  void find_rows() {
    const std::map<int64_t, int64_t>& written = rows_written_[0];
    require(written.contains(0), "it does not write its cache");
    Rows& rows = found_.rows;
    rows.first = static_cast<int32_t>(written.at(0));
    rows.count = static_cast<int32_t>(batch_.sequences + idle_rows_);
    rows.ages = static_cast<int32_t>(written.size());
    if (written.contains(1)) rows.age_stride = static_cast<int32_t>(written.at(1) - rows.first);

    std::map<int64_t, int64_t> expected;
    for (int64_t age = 0; age < rows.ages; ++age) expected[age] = rows.at(0, age);
    require(
        std::ranges::count(rows_written_, expected) == std::ssize(parts_) &&
            (rows.ages == 1 || rows.age_stride >= rows.count) &&
            (idle_rows_ == 0 || first_idle_row_ == rows.at(batch_.sequences)) &&
            (rows.zeroed < 0 || (rows.zeroed >= rows.first && rows.zeroed < rows.at(rows.count))),
        kUnknownWrite);
  }

  Subgraph& subgraph_;
  const Graph& graph_;
  std::span<Carried> parts_;
  const Batch& batch_;
  Traffic found_;
  std::vector<std::map<int64_t, int64_t>> rows_written_;  // for each part, the first row by age
  int64_t idle_rows_ = 0, first_idle_row_ = 0;
};

}  // namespace

Traffic match_traffic(Subgraph& subgraph, std::span<Carried> parts, const Batch& batch) {
  return TrafficMatcher(subgraph, parts, batch).match();
}

}  // namespace gdn::ggml
