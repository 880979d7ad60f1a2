#include "bench/pool.hpp"

#include <algorithm>

namespace bench {
namespace {

using harness::Guard;
using harness::Tensor;

size_t least_bytes(gdn_device device) {
  if (device == GDN_DEVICE_CPU) return 4 * last_level_cache_bytes();
  return device == GDN_DEVICE_EMULATOR ? 0 : size_t{1} << 30;  // the largest GPU cache is 256 MiB
}

size_t slot_count(gdn_device device, const std::vector<Job>& jobs, size_t slot_bytes) {
  size_t bytes = least_bytes(device);
  size_t batch = 1;
  for (const Job& job : jobs) {
    if (!job.uses_pool()) continue;
    bytes = std::max<std::size_t>(bytes,
                                  (job.batch() + job.recipe.snapshot_at.size()) * job.slot_bytes);
    batch = std::max<size_t>(batch, job.batch());
  }
  const size_t slots = std::max<size_t>((bytes + slot_bytes - 1) / slot_bytes, 2);
  return (slots + batch - 1) / batch * batch;  // decode leaves none out
}

}  // namespace

Pool::Pool(const Request& request, const std::vector<Job>& jobs)
    : kind_(request.device),
      device_(harness::device_for(kind_)),
      slot_bytes_(jobs.front().state_floats() * sizeof(float)),
      slots_(slot_count(kind_, jobs, slot_bytes_)),
      floats_(random_states(GDN_F32)),
      states_(device_.allocate(bytes(), Guard::kNone)) {}

Pattern Pool::random_states(gdn_dtype dtype) const {
  harness::Random random(1);
  Tensor block(dtype, {int64_t{1} << 18});
  for (int64_t i = 0; i < block.size(); ++i) block.set(i, 0.1F * random.bell());
  Pattern pattern = {device_.allocate(block.bytes(), Guard::kNone), block.bytes()};
  device_.upload(pattern.memory.get(), block.data(), block.bytes());
  return pattern;
}

// One slot at each point of the log's cycle, as a server's requests are.
Pattern Pool::compact_states(const Job& job) const {
  harness::Recipe alone = job.recipe;
  alone.lengths.resize(1);
  if (!alone.last_accepted.empty()) alone.last_accepted.resize(1);
  const harness::Case c = harness::generate(alone);
  const harness::Runner runner(c, job.settings);
  const harness::CompactPool slots(harness::configure(c, job.settings), *job.workload->compact,
                                   job.log_cycle());
  for (int64_t slot = 0; slot < job.log_cycle(); ++slot) {
    slots.write({slot}, c["initial_state"]);
    runner.call().state_in = runner.call().state_out = slots.view(slot, 1);
    for (int64_t call = 0; call < slot; ++call) runner.launch();
  }
  const gdn_view all = slots.view();
  Pattern pattern = {device_.allocate(all.bytes, Guard::kNone), all.bytes};
  device_.copy(pattern.memory.get(), all.data, all.bytes);
  runner.finish();
  return pattern;
}

void Pool::fill(std::byte* memory, size_t bytes, const Pattern& pattern) const {
  for (size_t done = 0; done < bytes; done += pattern.bytes) {
    device_.copy(memory + done, pattern.memory.get(), std::min(pattern.bytes, bytes - done));
  }
}

double Pool::sweep(int threads, Cache cache) {
  if (!holds_floats_) fill(states_.get(), bytes(), floats_);
  holds_floats_ = true;
  if (kind_ == GDN_DEVICE_CPU) {
    pass_in_place({states_.get(), bytes()}, threads, cache);
    return 2.0 * static_cast<double>(bytes());
  }
  const size_t half = slots_ / 2 * slot_bytes_;
  device_.copy(states_.get() + half, states_.get(), half);
  return 2.0 * static_cast<double>(half);
}

void Pool::prepare(const Rotation& rotation, int threads) {
  if (rotation.contents.memory == nullptr) {
    sweep(threads);
    return;
  }
  fill(states_.get(), rotation.bytes, rotation.contents);
  holds_floats_ = false;
}

Rotation Pool::take_over(const Job& job, const harness::Runner& runner) {
  gdnkit::Call& call = runner.call();
  const int64_t sequences = call.state_in.shape[0];
  const size_t per_call = sequences + (call.snapshots.rank > 0 ? call.snapshots.shape[0] : 0);
  Rotation rotation;
  if (job.cold_states)
    rotation.positions = static_cast<int64_t>(bytes() / job.slot_bytes / per_call);
  const bool spans_cycles = rotation.positions >= 8 * job.log_cycle();
  if (spans_cycles) rotation.positions -= rotation.positions % job.log_cycle();
  rotation.cycle = rotation.positions * (spans_cycles ? 1 : job.log_cycle());
  rotation.bytes = rotation.positions * per_call * job.slot_bytes;
  if (job.workload->compact) {
    rotation.contents = compact_states(job);
    call.state_in = call.state_out =
        gdnkit::dense_view(nullptr, per_call * job.slot_bytes, GDN_BYTES,
                           {sequences, static_cast<int64_t>(job.slot_bytes)});
  } else if (job.workload->state_dtype != GDN_F32) {
    rotation.contents = random_states(job.workload->state_dtype);
  }

  // The views keep their shapes and strides, which are those of dense slots.
  const auto rotate = [&](gdn_view& view, void* first, size_t slot_bytes) {
    if (view.rank == 0) return;
    view.data = first;
    rotation.views.push_back({&view, static_cast<std::byte*>(first), per_call * slot_bytes});
  };
  rotate(call.state_in, states_.get(), job.slot_bytes);
  rotate(call.state_out, states_.get(), job.slot_bytes);
  rotate(call.snapshots, states_.get() + sequences * job.slot_bytes, job.slot_bytes);
  if (call.q_conv.history_in.rank == 0) return rotation;

  const size_t history_bytes = call.q_conv.history_in.stride[0] * sizeof(float);
  const size_t total = rotation.positions * per_call * history_bytes;
  std::byte* const histories = histories_.emplace_back(device_.allocate(total, Guard::kNone)).get();
  fill(histories, total, floats_);
  const auto* const fused = static_cast<const std::byte*>(call.q_conv.history_in.data);
  for (gdn_conv* conv : {&call.q_conv, &call.k_conv, &call.v_conv}) {
    std::byte* const first = histories + (static_cast<std::byte*>(conv->history_in.data) - fused);
    rotate(conv->history_in, first, history_bytes);
    rotate(conv->history_out, first, history_bytes);
  }
  return rotation;
}

}  // namespace bench
