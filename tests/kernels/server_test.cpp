// A server's loop over batches of a fixed size, against each request run alone.
#include <optional>
#include <utility>

#include "random_calls.hpp"

namespace tests {
namespace {

constexpr int64_t kSeats = 3;                // requests that are served at a time
constexpr int64_t kDrafts = 3;               // and the slots of each
constexpr int64_t kRows = kSeats * kDrafts;  // sequences in a batch, and slots in the pool
constexpr int64_t kBatchTokens = 48;
constexpr int64_t kMostTokens = 15;  // of one request in one step

struct Request {
  int64_t slot;        // the one that holds its state
  Tensors alone = {};  // that state and its history as its own calls left them; at first none
  Case text = {};      // all the tokens that it has kept
};

// One request's part in a step.
struct Turn {
  int64_t seat;
  Case alone;
  Indices kept;
  bool own_slots = false;  // draft t goes to its slot t
};

class Server {
 public:
  Server(const Kernel& kernel, const Recipe& model, Random& random)
      : kernel_(kernel), random_(random), model_(model), runner_(bind_batch()) {
    gdnkit::Call& call = runner_.call();
    const auto list = [&](const char* name) {
      return runner_.add_input(name, Tensor::of_indices(Indices(kRows)));
    };
    call.read_slots = list("read_slots");
    call.write_slots = list("write_slots");
    call.snapshot_at = list("snapshot_at");
    call.snapshot_slots = list("snapshot_slots");
    call.snapshots = call.state_out;
    for (gdn_conv* conv : {&call.q_conv, &call.k_conv, &call.v_conv})
      conv->snapshots = conv->history_out;
    runner_.resize_workspace();
    parents_ = std::exchange(call.parent_ids, {});
  }

  void step() {
    for (int64_t seat = 0; seat < kSeats; ++seat) {
      if (!seats_[seat] && random_.one_in(2)) seats_[seat] = Request{seat * kDrafts};
    }
    random_.one_in(3) ? verify_and_commit() : run(random_.permutation(kSeats));
    if (random_.one_in(6)) retire(random_.between(0, kSeats - 1));
  }

 private:
  Runner bind_batch() {
    Recipe batch = model_;
    batch.lengths = Indices(kRows, 0);
    batch.padding = kBatchTokens;
    batch.tree = Tree::kChain;
    batch.last_accepted = Indices(kRows, -1);
    batch_ = generate(batch);
    return kernel_.bind(batch_, {.strides = padded_strides, .pool = true, .guarded = true}, 2);
  }

  // New tokens for a request, with the model's weights and the request's own state.
  Turn draw(int64_t seat, int64_t tokens, Tree tree) {
    Recipe recipe = model_;
    recipe.lengths = {tokens};
    recipe.initial_state = false;
    recipe.tree = tree;
    recipe.seed = random_.bits();
    Case c = generate(recipe);
    for (auto& [name, tensor] : c.inputs) {
      if (!is_per_token(name)) tensor = batch_[name];
    }
    continue_from(c, seats_[seat]->alone);
    return {seat, c, iota(0, tokens)};
  }

  // Prompts, decodes, and drafts that go to the request's own slots.
  void run(const Indices& seats) {
    std::vector<Turn> turns;
    for (const int64_t seat : seats) {
      if (!seats_[seat]) continue;
      const bool drafts = random_.one_in(2);
      const int64_t tokens =
          drafts ? kDrafts : random_.pick<int64_t>({1, 1, random_.between(2, kMostTokens)});
      Turn& turn = turns.emplace_back(draw(seat, tokens, Tree::kNone));
      if (!drafts) continue;
      turn.own_slots = true;
      turn.kept.resize(random_.between(1, kDrafts));
      turn.alone.inputs["snapshot_at"] = Tensor::of_indices({turn.kept.back()});
    }
    upload(turns);
    runner_.plan().run(runner_.call(), runner_.context());
    const std::vector<Result> results = compare_outputs(turns);
    for (size_t n = 0; n < turns.size(); ++n) advance(turns[n], results[n]);
  }

  // Trees. One request may be cancelled halfway, and a newcomer then takes over its slot.
  void verify_and_commit() {
    std::vector<Turn> turns;
    Indices accepted(kRows, -1);
    for (const int64_t seat : random_.permutation(kSeats)) {
      if (!seats_[seat] || seats_[seat]->alone.empty()) continue;
      const int64_t nodes = random_.between(1, kMostTokens);
      const int64_t last = accepted[turns.size()] = random_.between(-1, nodes - 1);
      Turn& turn = turns.emplace_back(draw(seat, nodes, Tree::kBestFirst));
      turn.kept = path_to(turn.alone["parent_ids"].indices(), last);
      turn.alone.inputs["last_accepted"] = Tensor::of_indices({last});
    }
    auto [read, write] = upload(turns);
    gdnkit::Call call = runner_.call();
    call.parent_ids = parents_;
    runner_.plan().verify(call, runner_.context());
    const std::vector<Result> results = compare_outputs(turns);

    const int64_t leaves = random_.between(0, 2 * kSeats);
    if (leaves < std::ssize(turns)) {
      const int64_t seat = turns[leaves].seat;
      seats_[seat] = Request{seats_[seat]->slot};
      run({seat});
      (random_.one_in(2) ? write : accepted)[leaves] = -1;
    }
    runner_.upload("read_slots", Tensor::of_indices(read));
    runner_.upload("write_slots", Tensor::of_indices(write));
    runner_.upload("last_accepted", Tensor::of_indices(accepted));
    runner_.plan().commit(call, runner_.context());
    for (int64_t n = 0; n < std::ssize(turns); ++n) {
      if (n != leaves) advance(turns[n], results[n]);
    }
  }

  // The rows that are left over name slot 0, whoever has it. Returns the slots read and written.
  std::pair<Indices, Indices> upload(const std::vector<Turn>& turns) {
    Indices bounds(kRows + 1), read(kRows), write(kRows), positions(kRows), targets(kRows, -1);
    Tensors tokens;
    for (int64_t n = 0; n < std::ssize(turns); ++n) {
      const Turn& turn = turns[n];
      const Request& request = *seats_[turn.seat];
      read[n] = request.alone.empty() ? -1 : request.slot;
      write[n] = turn.own_slots ? -1 : request.slot;
      for (int64_t t = 0; turn.own_slots && t < kDrafts; ++t) {
        positions[n * kDrafts + t] = bounds[n] + t;
        targets[n * kDrafts + t] = turn.seat * kDrafts + t;
      }
      std::fill(bounds.begin() + n + 1, bounds.end(), bounds[n] + turn.alone.sizes().tokens);
      for (const auto& [name, tensor] : turn.alone.inputs) {
        if (is_per_token(name)) tokens[name].append(tensor);
      }
    }
    for (auto& [name, tensor] : tokens) {
      tensor.append(batch_[name].rows(0, kBatchTokens - bounds.back()));
      runner_.upload(name, tensor);
    }
    runner_.upload("cu_seqlens", Tensor::of_indices(bounds));
    runner_.upload("read_slots", Tensor::of_indices(read));
    runner_.upload("write_slots", Tensor::of_indices(write));
    runner_.upload("snapshot_at", Tensor::of_indices(positions));
    runner_.upload("snapshot_slots", Tensor::of_indices(targets));
    return {read, write};
  }

  std::vector<Result> compare_outputs(const std::vector<Turn>& turns) {
    std::vector<Result> results;
    Tensor expected;
    for (const Turn& turn : turns)
      expected.append(results.emplace_back(kernel_.run(turn.alone, {}))["o"]);
    const Tensor o = output("o");
    Shape padding = o.shape();
    padding[0] -= turns.empty() ? 0 : expected.shape()[0];
    expected.append(Tensor(GDN_F32, padding));
    expect_same_bits(o, expected, "o");
    return results;
  }

  void advance(const Turn& turn, const Result& alone) {
    Request& request = *seats_[turn.seat];
    request.alone["final_state"] = alone[turn.own_slots ? "snapshots" : "final_state"];
    request.alone["final_history"] = alone[turn.own_slots ? "history_snapshots" : "final_history"];
    if (turn.own_slots) request.slot = turn.seat * kDrafts + turn.kept.back();
    for (const auto& [name, tensor] : chain_of(turn.alone, 0, turn.kept).inputs) {
      if (is_per_token(name)) request.text.inputs[name].append(tensor);
    }
    for (const auto& [name, tensor] : request.alone) {
      expect_same_bits(output(name).rows(request.slot, 1), tensor, name);
    }
  }

  // After all its steps, its state is also that of one prefill of its text in fp64.
  void retire(int64_t seat) {
    std::optional<Request> request = std::exchange(seats_[seat], std::nullopt);
    if (!request || request->alone.empty()) return;
    Case& text = request->text;
    text.options = batch_.options;
    for (const auto& [name, tensor] : chain_of(batch_, 0, {}).inputs) {
      if (!name.starts_with("initial_")) text.inputs.emplace(name, tensor);
    }
    Tensors expected = reference(text);
    expected.erase("o");
    const auto precision = kernel_.precision_for(text);
    expect_within_bounds(text, {request->alone, {}, kernel_.device(), precision}, expected);
  }

  // Reading it also checks the status word, and that no byte outside the outputs has changed.
  Tensor output(const std::string& name) { return runner_.result()[name]; }

  const Kernel& kernel_;
  Random& random_;
  Recipe model_;
  Case batch_;  // the weights, and tokens that are all padding
  Runner runner_;
  gdn_view parents_{};
  std::optional<Request> seats_[kSeats];
};

KERNEL_TEST(a_servers_loop_agrees_with_each_request_alone) {
  Random random = kernel.random();
  for (const char* name : {"qwen3.5-4b", "kimi-linear"}) {
    Recipe model = find_model(name).layer_recipe();
    model.key_heads = 1;
    model.value_heads = kernel.scaled(2, 1);
    model.key_dim = model.value_dim = 16;
    model.options["state_layout"] = model.per_channel_gate ? "vk" : "kv";
    Server server(kernel, model, random);
    // The library's own choice mixes both kernels in a batch, and gets the longest run.
    const int64_t steps = kernel.name().empty() ? 150 : kernel.scaled(150, 20);
    for (int64_t step = 0; step < steps; ++step) {
      const Note note(name + (", step " + std::to_string(step)));
      server.step();
    }
  }
}

}  // namespace
}  // namespace tests
