// A bad index is never followed. A CPU refuses the call; a GPU skips the sequence and reports it.
#include "kernel.hpp"

namespace tests {
namespace {

Case two_trees(const Kernel& kernel) {
  Recipe recipe = kernel.small_recipe({3, 4}, {{"conv_width", "3"}});
  recipe.tree = Tree::kChain;
  recipe.last_accepted = {1, 2};
  return generate(recipe);
}

Runner bind_in_pool(const Kernel& kernel, const Case& c) {
  Placement pool = guarded();
  pool.pool = true;
  return kernel.bind(c, pool);
}

// The second sequence is the one at fault. Its state and history must stay as they were.
void expect_refusal(const Kernel& kernel, const Case& c, const Runner& runner,
                    const std::function<void()>& action, const std::string& argument,
                    const std::string& entry) {
  const bool on_cpu = kernel.device() == GDN_DEVICE_CPU;
  const auto act_and_finish = [&] {
    action();
    runner.finish();
  };
  expect_error(act_and_finish, on_cpu ? argument + entry : argument);
  if (on_cpu) runner.check_untouched();
  const Result result = runner.result();
  for (const std::string kind : {"state", "history"}) {
    expect_same_bits(result["final_" + kind].rows(1, 1), c["initial_" + kind].rows(1, 1), kind);
  }
}

KERNEL_TEST(a_bad_parent_is_refused) {
  Case c = two_trees(kernel);
  for (const bool commits : {true, false}) {
    if (!commits) c.inputs.erase("last_accepted");
    for (const int64_t parent : {-2, 2, 3, INT32_MAX}) {
      const Note note("parent " + std::to_string(parent));
      c.inputs["parent_ids"].set_index(5, parent);
      const Runner runner = bind_in_pool(kernel, c);
      expect_refusal(
          kernel, c, runner, [&] { runner.launch(); }, "parent_ids", "[5]");
    }
  }
}

KERNEL_TEST(a_bad_accepted_node_is_refused) {
  Case c = two_trees(kernel);
  for (const int64_t accepted : {int64_t{-2}, int64_t{4}, int64_t{1} << 32}) {
    c.inputs["last_accepted"] = Tensor::of_indices({1, accepted}, GDN_I64);
    Runner runner = bind_in_pool(kernel, c);
    runner.plan().verify(runner.call(), runner.context());
    runner.checkpoint();
    expect_refusal(
        kernel, c, runner, [&] { runner.plan().commit(runner.call(), runner.context()); },
        "last_accepted", "[1]");
  }
}

KERNEL_TEST(a_bad_slot_is_refused) {
  Case c = two_trees(kernel);
  c.inputs.erase("last_accepted");
  for (const int64_t slot : {int64_t{-2}, int64_t{2}, (int64_t{1} << 32) + 1}) {
    for (const std::string name : {"read_slots", "write_slots"}) {
      Runner runner = bind_in_pool(kernel, c);
      runner.call().read_slots = runner.call().write_slots =
          runner.add_input("slots", Tensor::of_indices({0, 1}));
      (name == "read_slots" ? runner.call().read_slots : runner.call().write_slots) =
          runner.add_input(name, Tensor::of_indices({0, slot}, GDN_I64));
      expect_refusal(
          kernel, c, runner, [&] { runner.launch(); }, name, "[1]");
    }
  }
}

KERNEL_TEST(bad_offsets_are_refused) {
  Case c = two_trees(kernel);
  c.inputs.erase("last_accepted");
  for (const int64_t end : {2, 8, -1}) {
    Runner runner = bind_in_pool(kernel, c);
    runner.upload("cu_seqlens", Tensor::of_indices({0, 3, end}));
    expect_refusal(
        kernel, c, runner, [&] { runner.launch(); }, "cu_seqlens", "[2]");
  }
}

KERNEL_TEST(a_bad_snapshot_is_refused) {
  Case c = two_trees(kernel);
  for (const Indices& position_and_slot :
       {Indices{-1, 0}, Indices{7, 0}, Indices{5, 1}, Indices{5, -2}}) {
    c.inputs["snapshot_at"] = Tensor::of_indices({position_and_slot[0]});
    Runner runner = bind_in_pool(kernel, c);
    runner.call().snapshot_slots =
        runner.add_input("snapshot_slots", Tensor::of_indices({position_and_slot[1]}));
    const Result before = runner.result();
    const auto verify = [&] {
      runner.plan().verify(runner.call(), runner.context());
      runner.finish();
    };
    expect_error(verify, position_and_slot[1] == 0 ? "snapshot_at" : "snapshot_slots");
    expect_same_bits(runner.result()["snapshots"], before["snapshots"], "snapshots");
  }
}

KERNEL_TEST(a_journal_of_another_call_is_refused) {
  const Case c = two_trees(kernel);
  Case tiled = c;
  tiled.options["head_map"] = "tiled";
  const Runner other = bind_in_pool(kernel, tiled);
  other.plan().verify(other.call(), other.context());

  for (const bool never_filled : {true, false}) {
    const Runner runner = bind_in_pool(kernel, c);
    if (!never_filled) runner.call().journal = other.call().journal;
    expect_refusal(
        kernel, c, runner, [&] { runner.plan().commit(runner.call(), runner.context()); },
        "journal", "");
  }
}

KERNEL_TEST(a_journal_cannot_be_committed_twice_in_place) {
  Case c = two_trees(kernel);
  Runner runner = bind_in_pool(kernel, c);
  runner.launch();
  continue_from(c, runner.result().outputs);
  runner.checkpoint();
  expect_refusal(
      kernel, c, runner, [&] { runner.plan().commit(runner.call(), runner.context()); }, "journal",
      "");
}

}  // namespace
}  // namespace tests
