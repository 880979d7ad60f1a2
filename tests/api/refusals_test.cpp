// A bad call is refused, by name, before anything is written.
#include <gtest/gtest.h>

#include <cstring>

#include "rig.hpp"

namespace api_test {
namespace {

// A call that `operation` accepts, as each test proves before it spoils one thing.
Rig ready_for(Operation operation) {
  Rig rig = operation == gdn_backward ? std::move(plain_rig().with_gradients()) : full_rig();
  rig.prepare();
  if (operation == gdn_commit) gdnkit::check(rig.perform(gdn_verify));
  return rig;
}

void expect_refusal(const Rig& rig, Operation operation, const std::string& start) {
  const std::vector<Bytes> before = rig.memory();  // NOLINT(performance-unnecessary-copy-*)
  ASSERT_EQ(rig.perform(operation), GDN_INVALID_ARGUMENT) << start;
  const std::string message = gdn_last_error();
  EXPECT_EQ(message.substr(0, start.size()), start) << message;
  EXPECT_NE(message.find("expected"), std::string::npos) << message;
  EXPECT_TRUE(rig.memory() == before) << start;
}

struct Refusal {
  const char* message_start;
  void (*spoil)(Rig&);
};

void expect_refusals(Operation operation, std::initializer_list<Refusal> refusals) {
  ASSERT_EQ(ready_for(operation).perform(operation), GDN_OK) << gdn_last_error();
  for (const Refusal& refusal : refusals) {
    Rig rig = ready_for(operation);
    refusal.spoil(rig);
    expect_refusal(rig, operation, refusal.message_start);
  }
}

void put(const gdn_view& indices, int at, int64_t value) {
  elements_of<int64_t>(indices)[at] = value;
}

void* offset_by(void* pointer, int bytes) { return static_cast<char*>(pointer) + bytes; }

// Changes the plan under the call.
void replan(Rig& rig, const char* option, const char* value) {
  rig.plan.emplace(rig.config.set(option, value));
}

TEST(Refusals, CompactSlots) {
  static constexpr auto kSpoil = [](Rig& rig, void (*fault)(gdn_view&)) {
    rig.with_compact_pool(GDN_STORAGE_INT16, 8);
    ASSERT_EQ(rig.perform(gdn_run), GDN_OK) << gdn_last_error();
    --rig.call.snapshots.shape[0];
    fault(rig.call.snapshots);
  };
  expect_refusals(
      gdn_run,
      {{"snapshots: found bytes of shape [7, ",
        [](Rig& rig) { kSpoil(rig, [](gdn_view& view) { view.shape[1] -= 64; }); }},
       {"snapshots: found bytes of shape [7]",
        [](Rig& rig) { kSpoil(rig, [](gdn_view& view) { view.rank = 1; }); }},
       {"snapshots: found compact slots with strides",
        [](Rig& rig) { kSpoil(rig, [](gdn_view& view) { view.stride[0] += 8; }); }},
       {"snapshots: found compact slots with strides",
        [](Rig& rig) { kSpoil(rig, [](gdn_view& view) { view.stride[1] = 0; }); }},
       {"snapshots: found misaligned compact slots",
        [](Rig& rig) { kSpoil(rig, [](gdn_view& view) { view.data = offset_by(view.data, 4); }); }},
       {"snapshots: found compact slots with precision=reproducible", [](Rig& rig) {
          rig.with_compact_pool(GDN_STORAGE_FLOAT32, 0);
          replan(rig, "precision", "reproducible");
        }}});
  expect_refusals(gdn_copy_states,
                  {{"state_out: found no view", [](Rig& rig) { rig.call.state_out = {}; }},
                   {"write_slots[1]: found 8", [](Rig& rig) { put(rig.call.write_slots, 1, 8); }}});
}

TEST(Refusals, EveryViewIsCheckedUnderItsOwnName) {
  void (*const faults[])(gdn_view&) = {
      [](gdn_view& view) { --view.bytes; },
      [](gdn_view& view) { view.data = nullptr; },
      [](gdn_view& view) { view.data = offset_by(view.data, 1); },
      [](gdn_view& view) { view.dtype = view.dtype == GDN_F32 ? GDN_I32 : GDN_F32; },
      [](gdn_view& view) { view.dtype = GDN_BYTES; },
      [](gdn_view& view) { view.dtype = 6; },
      [](gdn_view& view) { view.rank = -1; },
      [](gdn_view& view) { view.rank = GDN_MAX_RANK + 1; },
      [](gdn_view& view) { view.shape[view.rank - 1] = -1; },
      [](gdn_view& view) { view.shape[0] = INT64_MAX; },
      [](gdn_view& view) { view.stride[0] = -1; },
      [](gdn_view& view) { view.stride[0] *= 2; },
      [](gdn_view& view) { view.stride[0] = INT64_MAX / 2; },
  };
  const size_t count = full_rig().views().size();
  for (size_t index = 0; index < count; ++index) {
    const std::string name = full_rig().views()[index].name;
    const Operation operation = name == "last_accepted"     ? gdn_commit
                                : name.ends_with(".output") ? gdn_convolve
                                                            : gdn_run;
    for (const auto fault : faults) {
      Rig rig = ready_for(operation);
      fault(*rig.views()[index].view);
      expect_refusal(rig, operation, name + ": found ");
    }
  }
}

TEST(Refusals, Shapes) {
  expect_refusals(
      gdn_run,
      {{"q: found shape [7, 2, 7], expected [T = 7, Hk = 2, K = 8]",
        [](Rig& r) { --r.call.q.shape[2]; }},
       {"k: found shape [6, 2, 8]", [](Rig& r) { --r.call.k.shape[0]; }},
       {"v: found shape [7, 3, 2, 6]",
        [](Rig& r) {
          r.call.v = r.random({7, 3, 2, 6});
        }},
       {"k: found shape [7, 1, 2, 8]",
        [](Rig& r) {
          r.call.k = r.random({7, 1, 2, 8});
        }},
       {"g: found shape [7, 4, 8]",
        [](Rig& r) {
          r.call.g = r.random({7, 4, 8});
        }},
       {"g: found shape [7, 4], expected [T = 7, Hv = 4, K = 8]",
        [](Rig& r) { replan(r, "per_channel_gate", "true"); }},
       {"dt_bias: found shape [4, 8]",
        [](Rig& r) {
          r.call.dt_bias = r.random({4, 8});
        }},
       {"snapshots: found shape [8, 4, 8, 6], expected [S, Hv = 4, V = 6, K = 8]",
        [](Rig& r) { replan(r, "state_layout", "vk"); }},
       {"q_conv.weight: found shape [2, 8, 3]", [](Rig& r) { replan(r, "conv_width", "4"); }},
       {"read_slots: found shape [2], expected [N = 3]",
        [](Rig& r) { --r.call.read_slots.shape[0]; }},
       {"parent_ids: found shape [6]", [](Rig& r) { --r.call.parent_ids.shape[0]; }},
       {"cu_seqlens: found 0 entries", [](Rig& r) { r.call.cu_seqlens.shape[0] = 0; }},
       {"cu_seqlens: found a view",
        [](Rig& r) {
          r.call.q = r.random({1, 7, 2, 8});
        }},
       {"k: found shape [7, 2, 8], expected [N = 1, L = 7, Hk = 2, K = 8]",
        [](Rig& r) {
          r.call.q = r.random({1, 7, 2, 8});
          r.call.cu_seqlens = {};
        }},
       {"state_in: found 2 slots, expected at least 3", [](Rig& r) {
          r.call.state_in = r.random({2, 4, 8, 6});
          r.call.read_slots = r.call.write_slots = {};
        }}});
}

TEST(Refusals, MissingViewsAndViewsThatContradictThePlan) {
  expect_refusals(gdn_run,
                  {{"q: found no view", [](Rig& r) { r.call.q = {}; }},
                   {"k: found no view", [](Rig& r) { r.call.k = {}; }},
                   {"v: found no view", [](Rig& r) { r.call.v = {}; }},
                   {"beta: found no view", [](Rig& r) { r.call.beta = {}; }},
                   {"A_log: found no view", [](Rig& r) { r.call.A_log = {}; }},
                   {"z: found no view", [](Rig& r) { r.call.z = {}; }},
                   {"norm_weight: found no view", [](Rig& r) { r.call.norm_weight = {}; }},
                   {"k_conv.weight: found no view", [](Rig& r) { r.call.k_conv.weight = {}; }},
                   {"A_log: found a view", [](Rig& r) { replan(r, "gate", "log"); }},
                   {"z: found a view", [](Rig& r) { replan(r, "gated_norm", "false"); }},
                   {"q_conv.weight: found a view", [](Rig& r) { replan(r, "conv_width", "0"); }},
                   {"snapshots: found a view", [](Rig& r) { r.call.snapshot_at = {}; }},
                   {"snapshots: found no view", [](Rig& r) {
                      r.call.snapshots = r.call.q_conv.snapshots = {};
                      r.call.k_conv.snapshots = r.call.v_conv.snapshots = {};
                    }}});
  expect_refusals(gdn_convolve,
                  {{"v_conv.output: found no view", [](Rig& r) { r.call.v_conv.output = {}; }},
                   {"plan: found conv_width 0", [](Rig& r) { replan(r, "conv_width", "0"); }}});
  expect_refusals(gdn_normalize,
                  {{"o: found no view", [](Rig& r) { r.call.o = {}; }},
                   {"v: found no view", [](Rig& r) { r.call.v = {}; }},
                   {"plan: found gated_norm false", [](Rig& r) { replan(r, "gated_norm", "0"); }}});
}

TEST(Refusals, AConvolutionWithNowhereToPutItsSnapshots) {
  expect_refusals(gdn_convolve, {{"v_conv.snapshots: found no view", [](Rig& r) {
                                    r.call.snapshots = r.call.q_conv.snapshots = {};
                                    r.call.k_conv.snapshots = r.call.v_conv.snapshots = {};
                                  }}});
}

TEST(Refusals, APoolThatLacksSlotsOrHistories) {
  for (const Operation operation : {gdn_run, gdn_verify, gdn_commit}) {
    expect_refusals(
        operation,
        {{"write_slots: found no view", [](Rig& r) { r.call.write_slots = {}; }},
         {"read_slots: found no view", [](Rig& r) { r.call.read_slots = {}; }},
         {"q_conv.history_in: found no view", [](Rig& r) { r.call.q_conv.history_in = {}; }},
         {"k_conv.history_out: found no view", [](Rig& r) { r.call.k_conv.history_out = {}; }}});
  }
  expect_refusals(
      gdn_run, {{"v_conv.snapshots: found no view", [](Rig& r) { r.call.v_conv.snapshots = {}; }}});
  expect_refusals(gdn_convolve,
                  {{"write_slots: found no view", [](Rig& r) { r.call.write_slots = {}; }}});
}

TEST(Refusals, TokenIndices) {
  for (const Operation operation : {gdn_run, gdn_verify, gdn_convolve}) {
    expect_refusals(operation,
                    {{"cu_seqlens[0]: found 1", [](Rig& r) { put(r.call.cu_seqlens, 0, 1); }},
                     {"cu_seqlens[2]: found 2", [](Rig& r) { put(r.call.cu_seqlens, 2, 2); }},
                     {"cu_seqlens[1]: found 8", [](Rig& r) { put(r.call.cu_seqlens, 1, 8); }},
                     {"cu_seqlens[3]: found 8", [](Rig& r) { put(r.call.cu_seqlens, 3, 8); }},
                     {"snapshot_at[0]: found 5", [](Rig& r) { put(r.call.cu_seqlens, 3, 5); }},
                     {"parent_ids[1]: found -2", [](Rig& r) { put(r.call.parent_ids, 1, -2); }},
                     {"parent_ids[1]: found 1", [](Rig& r) { put(r.call.parent_ids, 1, 1); }},
                     {"parent_ids[4]: found 3 for token 1 of sequence 2",
                      [](Rig& r) { put(r.call.parent_ids, 4, 3); }},
                     {"snapshot_at[1]: found 7", [](Rig& r) { put(r.call.snapshot_at, 1, 7); }},
                     {"snapshot_at[0]: found -1", [](Rig& r) { put(r.call.snapshot_at, 0, -1); }}});
  }
}

TEST(Refusals, MaxSeqlen) {
  for (const Operation operation : {gdn_run, gdn_verify, gdn_convolve}) {
    expect_refusals(operation, {{"max_seqlen: found -1", [](Rig& r) { r.call.max_seqlen = -1; }},
                                {"cu_seqlens: found 4 tokens in sequence 2",
                                 [](Rig& r) { r.call.max_seqlen = 3; }}});
  }
  Rig one_sequence(2, 4, 8, 6);
  one_sequence.with_sequences({5}).prepare().call.cu_seqlens = {};
  one_sequence.call.max_seqlen = 4;
  expect_refusal(one_sequence, gdn_run, "max_seqlen: found 4");
  one_sequence.call.max_seqlen = 5;
  EXPECT_EQ(one_sequence.perform(gdn_run), GDN_OK) << gdn_last_error();
}

TEST(Refusals, Slots) {
  expect_refusals(
      gdn_run, {{"read_slots[1]: found -2", [](Rig& r) { put(r.call.read_slots, 1, -2); }},
                {"read_slots[2]: found 8", [](Rig& r) { put(r.call.read_slots, 2, 8); }},
                {"write_slots[0]: found 4294967296",
                 [](Rig& r) { put(r.call.write_slots, 0, int64_t{1} << 32); }},
                {"snapshot_slots[0]: found 8", [](Rig& r) { put(r.call.snapshot_slots, 0, 8); }},
                {"write_slots[2]: found 2, expected -1 or one of the 2 slots of k_conv.history_out",
                 [](Rig& r) {
                   r.call.k_conv.history_out = r.random({2, 2, 8, 2});
                 }},
                {"write_slots[0]: found slot 0, which sequence 2 reads",
                 [](Rig& r) { put(r.call.read_slots, 2, 0); }},
                {"write_slots[1]: found slot 1, which sequence 2 reads",
                 [](Rig& r) {  // an empty sequence that copies its state is no padding
                   r.call.read_slots = r.indices({0, 3, 1});
                 }},
                {"read_slots[1]: found 8",
                 [](Rig& r) {
                   r.call.read_slots = r.call.write_slots = r.indices({0, 8, 2});
                 }},
                {"write_slots[2]: found slot 3, which sequence 0 writes",
                 [](Rig& r) {
                   r.call.write_slots = r.indices({3, -1, 3});
                 }},
                {"snapshot_slots[1]: found slot 6, which snapshot 0 writes",
                 [](Rig& r) { put(r.call.snapshot_slots, 1, 6); }},
                {"snapshot_slots[0]: found slot 6, which sequence 0 reads",
                 [](Rig& r) { put(r.call.read_slots, 0, 6); }},
                {"snapshot_slots[1]: found slot 7, which sequence 2 reads",
                 [](Rig& r) {
                   r.call.read_slots = r.indices({7, 1, 7});
                 }},
                {"snapshot_slots[0]: found slot 2, which sequence 2 writes",
                 [](Rig& r) { put(r.call.snapshot_slots, 0, 2); }},
                {"snapshot_slots[1]: found slot 7, which sequence 0 writes",
                 [](Rig& r) { put(r.call.write_slots, 0, 7); }},
                {"write_slots[1]: found slot 1, which sequence 2 reads", [](Rig& r) {
                   r.call.state_out = r.random({8, 4, 8, 6});  // the histories are still pools
                   put(r.call.read_slots, 2, 1);
                 }}});
}

TEST(Refusals, Overlaps) {
  expect_refusals(
      gdn_run, {{"o: overlaps v", [](Rig& r) { r.call.o = r.call.v; }},
                {"o: overlaps z", [](Rig& r) { r.call.z = r.call.o; }},
                {"o: overlaps itself", [](Rig& r) { r.call.o.stride[0] = 0; }},
                {"o: overlaps itself", [](Rig& r) { r.call.o.stride[1] = 5; }},
                {"o: overlaps snapshots", [](Rig& r) { r.call.o.data = r.call.state_in.data; }},
                {"o: overlaps cu_seqlens", [](Rig& r) { r.call.cu_seqlens.data = r.call.o.data; }},
                {"o: overlaps workspace", [](Rig& r) { r.call.o.data = r.context.workspace; }},
                {"workspace: overlaps q", [](Rig& r) { r.call.q.data = r.context.workspace; }},
                {"snapshots: overlaps state_in",
                 [](Rig& r) {  // one slot further on is not the same view
                   r.call.state_in.data = offset_by(r.call.state_in.data, 4 * 4 * 8 * 6);
                   r.call.state_in.shape[0] = 7;
                 }},
                {"q_conv.snapshots: overlaps k_conv.snapshots",
                 [](Rig& r) { r.call.k_conv = r.call.q_conv; }}});
  expect_refusals(gdn_verify,
                  {{"journal: overlaps v", [](Rig& r) { r.call.v.data = r.call.journal; }}});
  expect_refusals(gdn_normalize, {{"o: overlaps v", [](Rig& r) { r.call.o = r.call.v; }}});
}

TEST(Refusals, Contexts) {
  expect_refusals(gdn_verify,
                  {{"workspace_bytes: found", [](Rig& r) { --r.context.workspace_bytes; }},
                   {"workspace_bytes: found", [](Rig& r) { r.context.threads = 2; }},
                   {"workspace: found NULL", [](Rig& r) { r.context.workspace = nullptr; }},
                   {"threads: found -1", [](Rig& r) { r.context.threads = -1; }},
                   {"threads: found 1025", [](Rig& r) { r.context.threads = GDN_MAX_THREADS + 1; }},
                   {"share: found 1", [](Rig& r) { r.context.share = 1; }},
                   {"share: found -2", [](Rig& r) { r.context.share = -2; }},
                   {"share: found 0", [](Rig& r) { r.context.share = r.context.threads = 0; }},
                   {"context.struct_size: found 0", [](Rig& r) { r.context.struct_size = 0; }},
                   {"call.struct_size: found", [](Rig& r) { r.call.struct_size = SIZE_MAX; }},
                   {"journal: found NULL", [](Rig& r) { r.call.journal = nullptr; }},
                   {"journal: found a misaligned",
                    [](Rig& r) { r.call.journal = offset_by(r.call.journal, 8); }},
                   {"journal_bytes: found", [](Rig& r) { --r.call.journal_bytes; }}});
}

TEST(Refusals, JournalsThatDoNotBelongToTheCommit) {
  expect_refusals(
      gdn_commit,
      {{"last_accepted: found no view", [](Rig& r) { r.call.last_accepted = {}; }},
       {"last_accepted[0]: found 3", [](Rig& r) { put(r.call.last_accepted, 0, 3); }},
       {"last_accepted[1]: found 0", [](Rig& r) { put(r.call.last_accepted, 1, 0); }},
       {"last_accepted[2]: found -2", [](Rig& r) { put(r.call.last_accepted, 2, -2); }},
       {"last_accepted: found 2 entries",
        [](Rig& r) {
          r.call.last_accepted.shape[0] = 2;
          r.call.read_slots = r.call.write_slots = {};
        }},
       {"read_slots[2]: found 4", [](Rig& r) { put(r.call.read_slots, 2, 4); }},
       {"state_in: found no view", [](Rig& r) { r.call.state_in = {}; }},
       {"journal_bytes: found", [](Rig& r) { --r.call.journal_bytes; }},
       {"journal_bytes: found 8", [](Rig& r) { r.call.journal_bytes = 8; }},
       {"journal: found no verify's signature",
        [](Rig& r) { std::memset(r.call.journal, 0, r.call.journal_bytes); }},
       {"journal: found no verify's signature", [](Rig& r) { replan(r, "head_map", "tiled"); }},
       {"journal: found no verify's signature", [](Rig& r) { replan(r, "scale", "1"); }},
       {"journal: found a damaged index",
        [](Rig& r) { std::memset(offset_by(r.call.journal, 16), 0x7F, 8); }},  // the token count
       {"journal: found a damaged index",
        [](Rig& r) { std::memset(offset_by(r.call.journal, 40), 0x7F, 8); }},  // a length
       {"journal: found a damaged index",
        [](Rig& r) { std::memset(offset_by(r.call.journal, 128), 0x7F, 4); }},  // a parent
       {"journal: found that the state of sequence 0",
        [](Rig& r) { gdnkit::check(r.perform(gdn_commit)); }},
       {"journal: found that the state of sequence 0",
        [](Rig& r) { gdnkit::check(r.perform(gdn_run)); }}});
}

TEST(Refusals, MoreDraftsThanTheLimit) {
  for (const std::vector<int64_t>& lengths : {Shape{1025}, Shape{1, 1025}}) {
    const char* start = lengths.size() == 1 ? "q: found 1025 tokens" : "cu_seqlens: found 1025";
    Rig rig(1, 1, 1, 1);
    rig.with_sequences(lengths).with_trees().prepare();
    if (lengths.size() == 1) rig.call.cu_seqlens = {};
    expect_refusal(rig, gdn_run, start);
    rig.call.parent_ids = {};
    expect_refusal(rig, gdn_verify, start);
    EXPECT_EQ(rig.perform(gdn_run), GDN_OK);
  }
}

TEST(Refusals, OfABackwardPass) {
  expect_refusals(
      gdn_backward,
      {
          {"parent_ids: found a view", [](Rig& rig) { rig.with_trees(); }},
          {"snapshot_at: found a view", [](Rig& rig) { rig.with_snapshots({1}); }},
          {"plan: found a conv_width", [](Rig& rig) { replan(rig, "conv_width", "2"); }},
          {"plan: found gated_norm", [](Rig& rig) { replan(rig, "gated_norm", "true"); }},
          {"g: found no view", [](Rig& rig) { rig.call.g = {}; }},
          {"d_A_log: found a view",
           [](Rig& rig) { replan(rig, "gate", "log"), rig.call.A_log = {}; }},
          {"d_o: found shape", [](Rig& rig) { --rig.call.d_o.shape[0]; }},
          {"d_state_in: found shape",
           [](Rig& rig) {
             rig.call.d_state_in = rig.zeros({8, 4, 8, 6});
           }},
          {"d_v: overlaps d_o", [](Rig& rig) { rig.call.d_v = rig.call.d_o; }},
          {"read_slots[2]", [](Rig& rig) { put(rig.call.read_slots, 2, 8); }},
          {"workspace_bytes", [](Rig& rig) { --rig.context.workspace_bytes; }},
      });
}

TEST(Refusals, NullArguments) {
  const Rig rig = ready_for(gdn_commit);
  for (const Operation operation : kOperations) {
    EXPECT_EQ(operation(nullptr, &rig.call, &rig.context), GDN_INVALID_ARGUMENT);
    EXPECT_EQ(operation(rig.plan->get(), nullptr, &rig.context), GDN_INVALID_ARGUMENT);
    EXPECT_EQ(operation(rig.plan->get(), &rig.call, nullptr), GDN_INVALID_ARGUMENT);
    EXPECT_STREQ(gdn_last_error(), "context: found NULL, expected a pointer");
  }
}

}  // namespace
}  // namespace api_test
