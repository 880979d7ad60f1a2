#include "host.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "node.hpp"

namespace gdn::ggml {
namespace {

[[noreturn]] void decline(const std::string& reason) {
  throw gdnkit::Error(GDN_UNSUPPORTED, reason);
}

Api complete(Api api) {
  if (!api.symbols.missing().empty()) decline("the program has no " + api.symbols.missing());
  return api;
}

}  // namespace

Host::Host(Api api)
    : api_(complete(std::move(api))), numbers_(learn_layout(api_)), form_(native_form(library())) {
  check_version();
  check_same_results();
}

// A call in the wrong form would end the program, so the version has to confirm the probe.
// llama.cpp changed the form between ggml's releases 0.14 and 0.15, so those two may have either.
void Host::check_version() const {
  std::pair<int, int> version;
  const bool known =
      std::sscanf(library().version(), "%d.%d", &version.first, &version.second) == 2;
  if (!known ||
      (form_ == GDN_GGML_NEWEST_FIRST ? version < std::pair(0, 14) : version > std::pair(0, 15))) {
    decline(std::string("the loaded ggml ") + library().version() +
            " is not upstream's of that version: " + how_it_takes_k(form_));
  }
}

// A signature does not show the order of heads, state axes or snapshots, so run both ops once.
void Host::check_same_results() const {
  constexpr Shape kShape{4, 2, 4, 2, 2, false};
  const int64_t slots = has_snapshots(library(), form_) ? 2 : 1;
  const auto [dim, key_heads, heads, tokens, sequences, per_channel] = kShape;
  const Scratch scratch(library());
  float phase = 0;
  const auto filled = [&](int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    const Tensor t = scratch.tensor(ne0, ne1, ne2, ne3);
    std::generate_n(static_cast<float*>(t.data()), t.elements(),
                    [&] { return 0.5F * std::sin(++phase); });
    return t;
  };
  const Sources in = {filled(dim, key_heads, tokens, sequences),
                      filled(dim, key_heads, tokens, sequences),
                      filled(dim, heads, tokens, sequences),
                      filled(1, heads, tokens, sequences),
                      filled(1, heads, tokens, sequences),
                      form_ == GDN_GGML_NEWEST_FIRST
                          ? filled(dim, dim, heads, sequences)
                          : filled(kShape.state_size(), slots, sequences, 1)};

  const Tensor ours = add_node(library(), scratch.context(), in, form_, slots, {}, nullptr);
  compute_share(ours, recipe_for(kShape, form_, {}), 0, 1);
  const Tensor theirs = native_op(scratch.context(), in, slots);
  compute(graph_of(scratch, {&theirs, 1}));

  const auto* expected = static_cast<const float*>(theirs.data());
  const auto* found = static_cast<const float*>(ours.data());
  if (!std::equal(expected, expected + theirs.elements(), found, found + ours.elements(),
                  [](float a, float b) { return std::abs(a - b) < 1e-4F; })) {
    decline(std::string("ggml_gated_delta_net of the loaded ggml ") + library().version() +
            " gives other results than gdnkit");
  }
}

Tensor Host::native_op(ggml_context* context, std::span<const Tensor> sources,
                       int64_t slots) const {
  return library().gated_delta_net(context, sources[kQ].get(), sources[kK].get(), sources[kV].get(),
                                   sources[kG].get(), sources[kBeta].get(), sources[kState].get(),
                                   slots);
}

ggml_cgraph* Host::graph_of(const Scratch& scratch, std::span<const Tensor> nodes) const {
  ggml_cgraph* graph = api_.new_graph(scratch.context());
  for (const Tensor node : nodes) api_.build_forward_expand(graph, node.get());
  return graph;
}

void Host::compute(ggml_cgraph* graph) const {
  ggml_backend* cpu = api_.backend_init_by_type(kCpuDevice, nullptr);
  const bool ran = cpu != nullptr && api_.backend_graph_compute(cpu, graph) == 0;
  api_.backend_free(cpu);
  if (!ran) decline("ggml has no CPU back end");
}

std::string Host::gpu() const {
  for (size_t i = 0; i < api_.backend_dev_count(); ++i) {
    ggml_backend_device* device = api_.backend_dev_get(i);
    const int type = api_.backend_dev_type(device);
    if (type != kCpuDevice && type != kAcceleratorDevice) return api_.backend_dev_name(device);
  }
  return "";
}

bool Host::is_in_host_memory(Tensor t) const {
  return t.data() != nullptr && t.buffer() != nullptr && api_.backend_buffer_is_host(t.buffer());
}

// The CPU's own buffers of repacked weights do not count as host memory.
bool Host::is_on_device(Tensor t) const {
  if (api_.backend_buffer_is_host(t.buffer())) return false;
  auto* device = api_.backend_buft_get_device(api_.backend_buffer_get_type(t.buffer()));
  return device == nullptr || api_.backend_dev_type(device) != kCpuDevice;
}

bool Host::comes_from_device(Tensor t) const {
  if (t && t.buffer() != nullptr) return is_on_device(t);
  for (; t; t = t.source(0)) {
    bool allocated = false;
    for (const Tensor source : t.sources()) {
      if (!source || source.buffer() == nullptr) continue;
      if (is_on_device(source)) return true;
      allocated = true;
    }
    if (allocated) break;
  }
  return false;
}

}  // namespace gdn::ggml
