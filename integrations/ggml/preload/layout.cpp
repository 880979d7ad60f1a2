#include "layout.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <gdnkit/gdn.hpp>
#include <vector>

namespace gdn::ggml {
namespace {

Layout learned;

void compute_nothing(ggml_tensor* /*node*/, int /*share*/, int /*shares*/, void* /*data*/) {}

template <class Field>
Field& field(ggml_tensor* t, size_t offset) {
  return *reinterpret_cast<Field*>(reinterpret_cast<std::byte*>(t) + offset);
}

class Probe {
 public:
  explicit Probe(const Api& api) : api_(api) {
    find_name();
    find_shape();
    find_memory();
    find_op_and_flags();
    find_custom_node();
    find_view();
    count_sources();
  }

  Layout layout;
  Numbers numbers;

  void require(bool condition, const std::string& difference) const {
    if (condition) return;
    throw gdnkit::Error(GDN_UNSUPPORTED,
                        std::string("struct ggml_tensor of the loaded ggml ") +
                            api_.library.version() +
                            " has another layout than gdnkit can work with: " + difference);
  }

 private:
  [[nodiscard]] ggml_tensor* leaf() const { return scratch_.tensor(2, 3, 5, 7, kI32).get(); }

  // The only offset before the name at which `matches` holds.
  template <class Field, class Matches>
  size_t only_offset(const std::string& name, Matches matches) const {
    std::vector<size_t> found;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some fields are pointers
    for (size_t offset = 0; offset + sizeof(Field) <= layout.name; offset += alignof(Field)) {
      if (matches(offset)) found.push_back(offset);
    }
    require(found.size() == 1, "the field " + name + " was not found");
    return found[0];
  }

  template <class Field>
  size_t offset_of(const std::string& name, ggml_tensor* t, Field value) const {
    return only_offset<Field>(name, [&](size_t at) { return field<Field>(t, at) == value; });
  }

  size_t offset_of_difference(const std::string& name, ggml_tensor* a, ggml_tensor* b) const {
    return only_offset<int32_t>(
        name, [&](size_t at) { return field<int32_t>(a, at) != field<int32_t>(b, at); });
  }

  void find_name() {
    ggml_tensor* t = api_.set_name(leaf(), "gdnkit");
    const char* name = api_.get_name(t);
    layout.name = reinterpret_cast<uintptr_t>(name) - reinterpret_cast<uintptr_t>(t);
    require(layout.name < api_.tensor_overhead() && std::strcmp(name, "gdnkit") == 0,
            "the field name was not found");
  }

  void find_shape() {
    layout.type = offset_of("type", leaf(), kI32);
    layout.ne = offset_of("ne", leaf(), std::array<int64_t, kRank>{2, 3, 5, 7});
    layout.nb = offset_of("nb", leaf(), std::array<size_t, kRank>{4, 8, 24, 120});
  }

  void find_memory() {
    alignas(64) std::byte memory[1024];
    ggml_tensor* t = leaf();
    ggml_backend_buffer* buffer = api_.backend_cpu_buffer_from_ptr(memory, sizeof memory);
    api_.backend_tensor_alloc(buffer, t, memory);
    const auto buffer_address = reinterpret_cast<uintptr_t>(buffer);
    api_.backend_buffer_free(buffer);
    layout.buffer = offset_of("buffer", t, buffer_address);
    layout.data = offset_of<void*>("data", t, memory);
  }

  void find_op_and_flags() {
    ggml_tensor* x = scratch_.tensor(1, 1, 1, 1).get();
    layout.op = offset_of_difference("op", api_.sqr(context(), x), api_.sqrt(context(), x));
    ggml_tensor* output = leaf();
    api_.set_output(output);
    layout.flags = offset_of_difference("flags", leaf(), output);
    numbers.output_flag = field<int32_t>(output, layout.flags);
  }

  void find_custom_node() {
    std::array<ggml_tensor*, 2> sources = {leaf(), leaf()};
    ggml_tensor* node = api_.library.custom_4d(context(), kF32, 1, 1, 1, 1, sources.data(), 2,
                                               compute_nothing, kEveryWorker, this);
    numbers.custom_op = field<int32_t>(node, layout.op);
    layout.sources = offset_of("src", node, sources);
    layout.parameters =
        only_offset<std::array<int32_t, kParameterBytes / 4>>("op_params", [&](size_t at) {
          CustomParameters found;
          std::memcpy(&found, &field<std::byte>(node, at), sizeof found);
          return found.compute == compute_nothing && found.tasks == kEveryWorker &&
                 found.user_data == this;
        });
    require(layout.parameters + kParameterBytes <= layout.flags, "op_params is too short");
  }

  void find_view() {
    constexpr size_t kOffset = 404;
    ggml_tensor* base = leaf();
    ggml_tensor* view = api_.view_1d(context(), base, 1, kOffset);
    numbers.view_op = field<int32_t>(view, layout.op);
    // Its op_params and src repeat the two.
    std::memset(&field<std::byte>(view, layout.parameters), 0, kParameterBytes);
    field<ggml_tensor*>(view, layout.sources) = nullptr;
    layout.view_source = offset_of("view_src", view, base);
    layout.view_offset = offset_of("view_offs", view, kOffset);
  }

  // Of the pointers between src and view_src, the sources are those that a graph follows.
  void count_sources() {
    ggml_tensor* x = scratch_.tensor(1, 1, 1, 1).get();
    ggml_tensor* node = api_.sqr(context(), x);
    for (size_t at = layout.sources; at < layout.view_source; at += sizeof(void*)) {
      field<ggml_tensor*>(node, at) = api_.sqr(context(), x);
    }
    ggml_cgraph* graph = api_.new_graph(context());
    api_.build_forward_expand(graph, node);
    layout.source_count = api_.graph_n_nodes(graph) - 1;
    require(layout.source_count >= kLeastSources, "src is too short");
  }

  [[nodiscard]] ggml_context* context() const { return scratch_.context(); }

  const Api& api_;
  Scratch scratch_{api_.library, /*holds_data=*/false};
};

}  // namespace

const Layout& tensor_layout() { return learned; }

Numbers learn_layout(const Api& api) {
  const Probe probe(api);
  if (learned == Layout{}) learned = probe.layout;
  probe.require(learned == probe.layout, "it differs from another ggml's in this program");
  return probe.numbers;
}

}  // namespace gdn::ggml
