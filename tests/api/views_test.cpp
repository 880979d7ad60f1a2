// The layouts that a call accepts, and that it writes just what was asked for.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <set>

#include "rig.hpp"

namespace api_test {
namespace {

// The offset in bytes of each element, in row-major order.
std::vector<int64_t> offsets_of(const gdn_view& view, int64_t element = sizeof(float)) {
  std::vector<int64_t> offsets{0};
  for (int axis = 0; axis < view.rank; ++axis) {
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < view.shape[axis]; ++i) {
        finer.push_back(offset + i * view.stride[axis] * element);
      }
    }
    offsets = finer;
  }
  return offsets;
}

Floats gather(const gdn_view& view) {
  Floats values;
  for (const int64_t offset : offsets_of(view))
    values.push_back(elements_of<float>(view)[offset / 4]);
  return values;
}

// Moves a view's values into `buffer`, `first` elements in, under a new shape and strides.
void relocate(gdn_view& view, const gdn_view& buffer, int64_t first, const Shape& shape,
              const Shape& strides) {
  const Floats values = gather(view);
  view = gdn_dense_view(elements_of<float>(buffer) + first, buffer.bytes - first * sizeof(float),
                        GDN_F32, static_cast<int32_t>(shape.size()), shape.data());
  std::copy(strides.begin(), strides.end(), view.stride);
  const float* value = values.data();
  for (const int64_t offset : offsets_of(view)) elements_of<float>(view)[offset / 4] = *value++;
}

// The rig, after `rearrange`, gives the results of a rig that was left dense.
void expect_same_results(Rig (*make)(), void (*rearrange)(Rig&)) {
  Rig dense = make();
  Rig other = make();
  rearrange(other);
  ASSERT_EQ(dense.prepare().perform(gdn_run), GDN_OK);
  ASSERT_EQ(other.prepare().perform(gdn_run), GDN_OK) << gdn_last_error();
  EXPECT_EQ(gather(other.call.o), gather(dense.call.o));
  EXPECT_EQ(gather(other.call.state_out), gather(dense.call.state_out));
  if (dense.config.conv_width > 0) {
    EXPECT_EQ(gather(other.call.k_conv.history_out), gather(dense.call.k_conv.history_out));
  }
}

TEST(Views, OutputMayShareThePaddedRowsOfItsInputs) {
  expect_same_results(plain_rig, [](Rig& rig) {
    const gdn_view rows = rig.zeros({7, 96});
    relocate(rig.call.q, rows, 0, {7, 2, 8}, {96, 8, 1});
    relocate(rig.call.k, rows, 16, {7, 2, 8}, {96, 8, 1});
    relocate(rig.call.v, rows, 32, {7, 4, 6}, {96, 6, 1});
    relocate(rig.call.o, rows, 56, {7, 4, 6}, {96, 6, 1});
  });
}

TEST(Views, ValueHeadsMayComeInGroups) {
  expect_same_results(full_rig, [](Rig& rig) {
    const gdn_view rows = rig.zeros({7, 2, 40});
    relocate(rig.call.v, rows, 0, {7, 2, 2, 6}, {80, 40, 6, 1});
    relocate(rig.call.z, rows, 12, {7, 2, 2, 6}, {80, 40, 6, 1});
    relocate(rig.call.o, rows, 24, {7, 2, 2, 6}, {80, 40, 6, 1});
    relocate(rig.call.beta, rows, 36, {7, 2, 2}, {80, 40, 1});
    relocate(rig.call.g, rows, 38, {7, 2, 2}, {80, 40, 1});
  });
}

TEST(Views, StateAndHistoriesMayShareASlotsRecord) {
  expect_same_results(full_rig, [](Rig& rig) {
    gdn_call& call = rig.call;
    const gdn_view records = rig.zeros({8, 320});
    relocate(call.state_in, records, 0, {8, 4, 8, 6}, {320, 48, 6, 1});
    call.state_out = call.snapshots = call.state_in;
    // Tap by tap, each with the fused channels.
    relocate(call.q_conv.history_in, records, 192, {8, 2, 8, 2}, {320, 8, 1, 56});
    relocate(call.k_conv.history_in, records, 208, {8, 2, 8, 2}, {320, 8, 1, 56});
    relocate(call.v_conv.history_in, records, 224, {8, 4, 6, 2}, {320, 6, 1, 56});
    for (gdn_conv* conv : {&call.q_conv, &call.k_conv, &call.v_conv}) {
      conv->history_out = conv->snapshots = conv->history_in;
    }
  });
}

TEST(Views, ABatchAxisStandsForEqualLengths) {
  const auto make = [] {
    Rig rig(2, 4, 8, 6);
    rig.with_sequences({3, 3}).with_pool(2).with_trees();
    return rig;
  };
  expect_same_results(make, [](Rig& rig) {
    gdn_call& call = rig.call;
    call.cu_seqlens = {};
    for (gdn_view* view : {&call.q, &call.k, &call.v, &call.o}) {  // heads before tokens
      const int64_t heads = view->shape[1];
      relocate(*view, rig.zeros({256}), 0, {2, 3, heads, view->shape[2]}, {128, 8, 24, 1});
    }
    relocate(call.g, rig.zeros({40}), 0, {2, 3, 4}, {20, 4, 1});
    relocate(call.beta, rig.zeros({24}), 0, {2, 3, 4}, {1, 2, 6});
    call.parent_ids = {call.parent_ids.data, 24, GDN_I64, 2, {2, 3}, {0, 1}};
  });
}

// Random views of one buffer, against a comparison of all their bytes.
TEST(Views, OverlapIsDecidedExactly) {
  uint32_t seed = 7;
  const auto below = [&](int64_t bound) {
    return ((seed = seed * 1664525U + 1013904223U) >> 8) % bound;
  };
  Rig rig(1, 2, 1, 3);
  rig.with_sequences({3}).with_pool(1).with_layer(1).prepare();
  const gdn_view buffer = rig.zeros({512});
  int accepted = 0;
  constexpr int kTrials = 4000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::set<int64_t> taken;
    bool overlaps = false;
    for (gdn_view* view : {&rig.call.v, &rig.call.o}) {
      const int64_t element = below(2) == 0 ? 2 : 4;
      const int64_t first = below(24) * element;
      view->dtype = element == 2 ? GDN_BF16 : GDN_F32;
      view->data = elements_of<char>(buffer) + first;
      view->bytes = buffer.bytes - first;
      for (int axis = 0; axis < 3; ++axis) view->stride[axis] = below(64);
      for (const int64_t offset : offsets_of(*view, element)) {
        for (int64_t byte = 0; byte < element; ++byte) {
          const bool is_new = taken.insert(first + offset + byte).second;
          overlaps |= view == &rig.call.o && !is_new;
        }
      }
    }
    ASSERT_EQ(rig.perform(gdn_normalize), overlaps ? GDN_INVALID_ARGUMENT : GDN_OK) << trial;
    accepted += overlaps ? 0 : 1;
  }
  EXPECT_TRUE(accepted > kTrials / 10 && accepted < kTrials * 9 / 10) << accepted;
}

TEST(Views, SplitCutsTheChannelAxisIntoHeads) {
  Rig rig = plain_rig();
  const gdnkit::Plan plan(rig.config);
  gdn_view fused = rig.zeros({3, 56, 2});
  const auto [q, k, v] = plan.split_qkv(fused, 1);
  EXPECT_EQ(Shape(k.shape, k.shape + k.rank), (Shape{3, 2, 8, 2}));
  EXPECT_EQ(Shape(v.shape, v.shape + v.rank), (Shape{3, 4, 6, 2}));
  EXPECT_EQ(Shape(v.stride, v.stride + v.rank), (Shape{112, 12, 2, 1}));
  EXPECT_EQ(q.data, fused.data);
  EXPECT_EQ(k.data, elements_of<float>(fused) + 32);
  EXPECT_EQ(v.data, elements_of<float>(fused) + 64);
  EXPECT_EQ(v.bytes, fused.bytes - 64 * sizeof(float));

  gdn_view part;
  for (const int axis : {-1, 0, 3}) {
    EXPECT_EQ(gdn_split_qkv(plan.get(), &fused, axis, &part, &part, &part), GDN_INVALID_ARGUMENT);
  }
  fused.stride[0] = 128;
  EXPECT_EQ(gdn_split_qkv(plan.get(), &fused, 1, &part, &part, &part), GDN_INVALID_ARGUMENT);
  EXPECT_NE(std::strstr(gdn_last_error(), "fused: found a buffer of 1344 bytes"), nullptr);
}

TEST(Views, ABadDenseViewIsNotMistakenForAnAbsentOne) {
  Rig rig = plain_rig();
  rig.prepare();
  const Shape shapes[] = {{}, {1, 1, 1, 1, 1, 1}, {7, -4}, {INT64_MAX, 4}};
  for (const Shape& shape : shapes) {
    rig.call.g = gdn_dense_view(rig.call.v.data, SIZE_MAX, GDN_F32,
                                static_cast<int32_t>(shape.size()), shape.data());
    EXPECT_EQ(rig.perform(gdn_run), GDN_INVALID_ARGUMENT);
  }
}

TEST(Views, EachOperationWritesItsOwnOutputsAndNothingElse) {
  const std::pair<Operation, const char*> cases[] = {
      {gdn_run, "o state_in q_conv.history_in k_conv.history_in v_conv.history_in "},
      {gdn_verify, "o "},
      {gdn_commit, "state_in q_conv.history_in k_conv.history_in v_conv.history_in "},
      {gdn_convolve,
       "q_conv.history_in q_conv.output k_conv.history_in k_conv.output v_conv.history_in "
       "v_conv.output "},
      {gdn_normalize, "o "}};
  for (const auto& [operation, expected] : cases) {
    Rig rig = plain_rig();
    rig.with_trees().with_layer(3).prepare();
    if (operation == gdn_commit) gdnkit::check(rig.perform(gdn_verify));
    const std::vector<Bytes> before = rig.memory();
    ASSERT_EQ(rig.perform(operation), GDN_OK);
    std::string changed;
    for (const auto& [name, view] : rig.views()) {
      for (size_t i = 0; i < before.size(); ++i) {
        const Bytes& after = rig.memory()[i];
        if (after.data() == view->data && after != before[i] && !name.ends_with("_out")) {
          changed += name + " ";
        }
      }
    }
    EXPECT_EQ(changed, expected);
  }
}

TEST(Views, ACommitNeedsNoneOfTheVerifysInputs) {
  Rig kept = full_rig();
  Rig gone = full_rig();
  for (Rig* rig : {&kept, &gone}) ASSERT_EQ(rig->prepare().perform(gdn_verify), GDN_OK);
  for (const auto& [name, view] : gone.views()) {
    const bool used = name.starts_with("state") || name.find("history") != std::string::npos ||
                      name == "read_slots" || name == "write_slots" || name == "last_accepted";
    if (!used) view->data = nullptr;
  }
  for (Rig* rig : {&kept, &gone}) ASSERT_EQ(rig->perform(gdn_commit), GDN_OK) << gdn_last_error();
  EXPECT_TRUE(gone.memory() == kept.memory());
}

TEST(Views, SlotsOfDifferentBuffersNeverClash) {
  Rig rig = plain_rig();
  rig.with_snapshots({0, -7});
  rig.call.state_out = rig.zeros({3, 4, 8, 6});
  rig.call.snapshots = rig.zeros({1, 4, 8, 6});
  rig.call.read_slots = rig.indices({0, 0, 0});
  rig.call.write_slots = rig.indices({1, 0, -1});
  rig.call.snapshot_slots = rig.indices({0, -1});  // a skipped snapshot's position does not matter
  ASSERT_EQ(rig.prepare().perform(gdn_run), GDN_OK) << gdn_last_error();
  // The empty sequence copies its state.
  EXPECT_EQ(std::memcmp(rig.call.state_out.data, rig.call.state_in.data, 4 * 192), 0);
}

TEST(Views, CallsWithoutTokensOrSequencesAreValid) {
  for (const char* kernel : cpu_kernel_names()) {
    for (const Shape& lengths : {Shape{}, Shape{0, 0}}) {
      Rig rig(2, 4, 8, 6);
      force(rig.config, kernel);
      rig.with_sequences(lengths).with_pool(2).with_snapshots({}).with_trees().with_layer(3);
      rig.prepare();
      const Floats pool = floats_of(rig.call.state_in);
      for (const Operation operation : kOperations) {
        EXPECT_EQ(rig.perform(operation), GDN_OK) << kernel << ": " << gdn_last_error();
      }
      EXPECT_EQ(floats_of(rig.call.state_in), pool);

      Rig training(2, 4, 8, 6);
      force(training.config, kernel);
      training.with_sequences(lengths).with_pool(2).with_gradients().prepare();
      EXPECT_EQ(training.perform(gdn_backward), GDN_OK) << kernel << ": " << gdn_last_error();
      EXPECT_EQ(floats_of(training.call.d_state_in), floats_of(training.call.d_state_out));
      EXPECT_EQ(floats_of(training.call.d_A_log), Floats(4));
    }
  }
}

}  // namespace
}  // namespace api_test
