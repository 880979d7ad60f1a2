// The GPU launcher, with the emulator or the reference as its device.
#include <gtest/gtest.h>

#include "expected.hpp"

namespace ggml_test {
namespace {

constexpr double kGpuBound = 1e-4;

gdn_ggml_launch settings(gdn_ggml_form form, const char* kernel = nullptr,
                         gdn_device device = GDN_DEVICE_EMULATOR) {
  gdn_ggml_launch how;
  gdn_ggml_launch_init(&how, sizeof how);
  how.form = form;
  how.device = device;
  how.kernel = kernel;
  return how;
}

gdn_status launch(ggml_tensor* op, gdn_ggml_launch how) {
  std::vector<unsigned char> memory;
  how.user_data = &memory;
  how.allocate = [](void* user_data, size_t bytes) -> void* {
    auto& held = *static_cast<std::vector<unsigned char>*>(user_data);
    held.assign(bytes, 0xff);
    return held.data();
  };
  how.write_positions = [](int64_t* to, gdn_ggml_positions positions, void*) {
    for (int64_t m = 0; m < positions.count; ++m) to[m] = GDN_GGML_POSITION(positions, m);
    return 0;
  };
  return gdn_ggml_launch_op(Graph::poisoned(op), &how);
}

RunNode per_token_launch(gdn_device device, const char* kernel) {
  return [=](Graph&, ggml_tensor* op) {
    ASSERT_EQ(launch(op, settings(GDN_GGML_PER_TOKEN, kernel, device)), GDN_OK)
        << gdn_ggml_last_error();
  };
}

constexpr Shape kLauncherShapes[] = {{128, 1, 2, 70, 1, 4},
                                     {32, 2, 4, 19, 2, 3, true, true},
                                     {16, 1, 2, 2, 3, 4, false, true, true},
                                     {64, 1, 1, 1, 2, 1}};

TEST(Launcher, WritesThePackedResultOnEveryEmulatedKernel) {
  ASSERT_FALSE(kernels_of(GDN_DEVICE_EMULATOR).empty());
  for (const char* kernel : kernels_of(GDN_DEVICE_EMULATOR)) {
    SCOPED_TRACE(kernel);
    for (const Shape& s : kLauncherShapes) {
      for (const auto form : {GDN_GGML_NEWEST_FIRST, GDN_GGML_OLDEST_FIRST}) {
        Graph graph;
        const Inputs in = graph.inputs(s);
        ggml_tensor* op = form == GDN_GGML_NATIVE_FORM
                              ? graph.build(ggml_gated_delta_net, in, s.slots)
                              : chain_node(graph, in, s.slots, form);
        ASSERT_EQ(launch(op, settings(form, kernel)), GDN_OK) << gdn_ggml_last_error();
        expect_close(values(op), ggml_result(graph, in, s, form), s, kGpuBound);
      }
    }
  }
}

TEST(Launcher, WritesStatesStraightToACache) {
  constexpr int64_t kCells = 5;
  for (const Shape& s : kLauncherShapes) {
    Graph graph;
    const Inputs in = graph.inputs(s);
    Values cache(s.slots * kCells * s.state_size(), NAN);
    Values expected_cache = cache;
    Values expected = ggml_result(graph, in, s, GDN_GGML_NEWEST_FIRST);
    const int64_t slot_size = s.sequences * s.state_size();
    for (int64_t slot = 0; slot < s.slots; ++slot) {
      float* states = &expected[s.output_size() + slot * slot_size];
      std::swap_ranges(states, states + slot_size,
                       &expected_cache[(slot * kCells + 1) * s.state_size()]);
    }

    gdn_ggml_launch how = settings(GDN_GGML_NEWEST_FIRST);
    how.cache = &cache[s.state_size()];
    how.cache_slot_stride = kCells * s.state_size();
    ggml_tensor* op = chain_node(graph, in, s.slots, GDN_GGML_NEWEST_FIRST);
    ASSERT_EQ(launch(op, how), GDN_OK) << gdn_ggml_last_error();
    expect_close(values(op), expected, s, kGpuBound);
    EXPECT_LE(error(cache, expected_cache), kGpuBound) << name_of(s);

    --how.cache_slot_stride;
    EXPECT_EQ(launch(op, how), s.slots > 1 ? GDN_INVALID_ARGUMENT : GDN_OK);
  }
}

TEST(Launcher, GivesTheReferencesTreesOnEveryEmulatedKernel) {
  for (const char* kernel : kernels_of(GDN_DEVICE_EMULATOR)) {
    SCOPED_TRACE(kernel);
    for (const Shape& s : {Shape{32, 1, 2, 22, 2}, Shape{16, 2, 2, 37, 1, 1, true, true}}) {
      check_per_token_form(s, per_token_launch(GDN_DEVICE_EMULATOR, kernel),
                           per_token_launch(GDN_DEVICE_CPU, "reference"), kGpuBound);
    }
  }
}

TEST(Launcher, SnapshotsLeaveAPromptOnTheChunkedKernel) {
  Graph graph;
  ggml_tensor* op = graph.build(ggml_gated_delta_net, graph.inputs({64, 1, 1, 128}), 4);
  ASSERT_EQ(launch(op, settings(GDN_GGML_NATIVE_FORM)), GDN_OK);
  const Values chosen(values(op).begin(), values(op).end());
  bool same_bits_as_chunked = false;
  for (const auto& kernel : gdnkit::kernels()) {
    if (kernel.device != GDN_DEVICE_EMULATOR || std::string(kernel.algorithm) != "chunked")
      continue;
    ASSERT_EQ(launch(op, settings(GDN_GGML_NATIVE_FORM, kernel.name)), GDN_OK);
    same_bits_as_chunked |= error(values(op), chosen) == 0;
  }
  EXPECT_TRUE(same_bits_as_chunked);
}

TEST(Launcher, ReportsWhatItCannotDo) {
  Graph graph;
  ggml_tensor* parents = graph.parents({});
  ggml_tensor* op = tree_node(graph, graph.inputs({}), parents, nullptr);
  const auto refused = [&](gdn_ggml_form form, const char* message) {
    EXPECT_EQ(launch(op, settings(form)), GDN_INVALID_ARGUMENT);
    EXPECT_TRUE(last_error_has(message)) << gdn_ggml_last_error();
    EXPECT_TRUE(std::ranges::all_of(values(op), [](float x) { return std::isnan(x); }));
  };
  refused(GDN_GGML_NEWEST_FIRST, "op.src[6] is set");
  refused(static_cast<gdn_ggml_form>(3), "launch.form is 3");

  int32_t status_word = 0;
  static_cast<int32_t*>(parents->data)[1] = 1;
  gdn_ggml_launch how = settings(GDN_GGML_PER_TOKEN);
  how.status_word = &status_word;
  EXPECT_EQ(launch(op, how), GDN_OK);
  EXPECT_EQ(status_word, GDN_FAULT_PARENT_IDS);

  --op->ne[1];
  refused(GDN_GGML_PER_TOKEN, "op is [128, 196, 1, 1]");
}

}  // namespace
}  // namespace ggml_test
