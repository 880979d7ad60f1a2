#include "compact_calls.hpp"

#include <algorithm>

namespace tests {
namespace {

constexpr double kInt16Rounding = 1e-4;  // of one state, once

gdnkit::Config config_on(const Kernel& kernel, const Case& c) {
  gdnkit::Config config = c.config();
  config.device = kernel.device();
  config.precision = kernel.precision_for(c);
  if (!kernel.name().empty()) config.kernel = kernel.name().c_str();
  return config;
}

Placement batched() {
  Placement placement = guarded();
  placement.batched = true;
  return placement;
}

}  // namespace

std::string describe(CompactFormat format) {
  return (format.storage == GDN_STORAGE_INT16 ? "int16" : "float32") +
         (" with deferred=" + std::to_string(format.deferred));
}

AgedSlots::AgedSlots(const Case& like, CompactFormat format, int64_t logged) {
  const Sizes s = like.sizes();
  const gdnkit::Config config = like.config();
  Recipe recipe{s.key_heads, s.value_heads, s.key_dim, s.value_dim, Indices(s.sequences, logged)};
  recipe.per_channel_gate = config.per_channel_gate != 0;
  if (config.state_layout == GDN_STATE_LAYOUT_VK) recipe.options["state_layout"] = "vk";
  recipe.initial_state = false;
  const Case earlier = generate(recipe);
  const Settings settings{.kernel = "reference", .device = {}, .precision = {}, .placement = {}};
  const CompactPool pool(configure(earlier, settings), format, s.sequences);
  const Indices all = iota(0, s.sequences);
  pool.write(all, like["initial_state"]);
  const Runner runner(earlier, settings);
  runner.call().state_in = runner.call().state_out = pool.view();
  runner.launch();
  words = pool.words(all);
  states = pool.read(all);
}

CompactRunner::CompactRunner(const Kernel& kernel, const Case& c, const Placement& placement,
                             CompactBuffers formats, const Tensor& incoming, int threads)
    : runner_(kernel.bind(c, placement, threads)) {
  gdnkit::Call& call = runner_.call();
  const bool pooled_out = call.state_out.data == call.state_in.data;
  const bool pooled_snapshots = call.snapshots.data == call.state_out.data;
  const auto replace = [&](gdn_view& view, const std::optional<CompactFormat>& format) {
    std::shared_ptr<CompactPool> pool;
    if (view.rank == 0 || !format) return pool;
    const auto gap = static_cast<int64_t>(placement.seed % 3 * 16);
    pool = std::make_shared<CompactPool>(config_on(kernel, c), *format, view.shape[0], gap);
    view = pool->view();
    return pool;
  };
  in_ = replace(call.state_in, formats.in);
  out_ = pooled_out ? in_ : replace(call.state_out, formats.out);
  snapshots_ = pooled_snapshots ? out_ : replace(call.snapshots, formats.snapshots);
  if (pooled_out) call.state_out = call.state_in;
  if (pooled_snapshots) call.snapshots = call.state_out;

  const Indices& read = runner_.slots().read;
  if (in_ && c.has("initial_state")) {
    in_->set_words(read, incoming);
  } else if (in_ && read.front() >= 0) {  // the case brings only a history
    in_->set_words(read, Tensor(GDN_I32, in_->words(read).shape()));
  }
  for (const auto& pool : {in_, out_, snapshots_}) {
    if (pool) pool->checkpoint();
  }
}

Result CompactRunner::result() const {
  Result result = runner_.result();
  const Slots& slots = runner_.slots();
  for (const auto& pool : {in_, out_, snapshots_}) {
    Indices written = pool == out_ ? slots.write : Indices{};
    if (pool == snapshots_)
      written.insert(written.end(), slots.snapshot.begin(), slots.snapshot.end());
    if (pool) pool->check(written);
  }
  if (out_) result.outputs["final_state"] = out_->read(slots.write);
  if (snapshots_) result.outputs["snapshots"] = snapshots_->read(slots.snapshot);
  return result;
}

Result check_compact(const Kernel& kernel, Case c, const Placement& placement,
                     CompactBuffers formats, int64_t logged, int threads, Where where) {
  std::string buffers;
  bool rounds = false;
  for (const auto& format : {formats.in, formats.out, formats.snapshots}) {
    buffers += format ? describe(*format) + ", " : "plain, ";
    rounds = rounds || (format && format->storage == GDN_STORAGE_INT16);
  }
  const Note note(buffers + std::to_string(logged) + " logged, " + describe(c, placement));
  Tensor incoming;
  if (formats.in && c.has("initial_state")) {
    const AgedSlots aged(c, *formats.in, logged);
    incoming = aged.words;
    c.inputs["initial_state"] = aged.states;
  }
  const CompactRunner call(kernel, c, placement, formats, incoming, threads);
  call.runner().launch();
  Result result = call.result();
  for (const Verdict& v : judge(c, result, answers(c))) {
    const bool is_state = v.output == "final_state" || v.output == "snapshots";
    expect(v.error <= v.bound + (rounds && is_state ? kInt16Rounding : 0),
           v.output + ", head " + std::to_string(v.head) + ": error " + std::to_string(v.error),
           where);
  }
  return result;
}

Decoder::Decoder(const Kernel& kernel, const Case& c, CompactFormat format, int threads)
    : runner_(kernel.bind(c, batched(), threads)),
      whole_(runner_.call()),
      pool_(config_on(kernel, c), format, c.sizes().sequences) {
  pool_.write(iota(0, c.sizes().sequences), c["initial_state"]);
  runner_.call().state_in = runner_.call().state_out = pool_.view();
}

void Decoder::run(int64_t first, int64_t tokens) {
  for (const auto member :
       {&gdn_call::q, &gdn_call::k, &gdn_call::v, &gdn_call::g, &gdn_call::beta, &gdn_call::o}) {
    gdn_view& view = runner_.call().*member = whole_.*member;
    const size_t skipped =
        first * view.stride[1] * element_bytes(static_cast<gdn_dtype>(view.dtype));
    view.data = static_cast<std::byte*>(view.data) + skipped;
    view.bytes -= skipped;
    view.shape[1] = tokens;
  }
  runner_.launch();
}

void Decoder::decode(int64_t first, int64_t end) {
  for (int64_t token = first; token < end; ++token) run(token, 1);
}

}  // namespace tests
