#include "bench/pool.hpp"

#include <algorithm>

namespace bench {
namespace {

size_t least_bytes(gdn_device device) {
  if (device == GDN_DEVICE_CPU) return 4 * last_level_cache_bytes();
  return device == GDN_DEVICE_EMULATOR ? 0 : size_t{1} << 30;  // the largest GPU cache is 256 MiB
}

size_t slot_count(gdn_device device, const std::vector<Job>& jobs, size_t slot_bytes) {
  size_t slots = (least_bytes(device) + slot_bytes - 1) / slot_bytes;
  size_t batch = 1;
  for (const Job& job : jobs) {
    if (!job.cold_states) continue;
    slots = std::max(slots, job.batch() + job.recipe.snapshot_at.size());
    batch = std::max<size_t>(batch, job.batch());
  }
  return (std::max<size_t>(slots, 2) + batch - 1) / batch * batch;  // decode leaves none out
}

}  // namespace

Pool::Pool(const Request& request, const std::vector<Job>& jobs)
    : kind_(request.device),
      device_(harness::device_for(kind_)),
      slot_bytes_(jobs.front().state_floats() * sizeof(float)),
      slots_(slot_count(kind_, jobs, slot_bytes_)),
      states_(filled(slot_bytes_)) {}

harness::Memory Pool::filled(size_t slot_bytes) const {
  const size_t total = slots_ * slot_bytes;
  harness::Random random(1);
  std::vector<float> block(size_t{1} << 18);
  for (float& number : block) number = 0.1F * random.bell();
  const size_t block_bytes = block.size() * sizeof(float);
  harness::Memory memory = device_.allocate(total, harness::Guard::kNone);
  for (size_t done = 0; done < total; done += block_bytes) {
    device_.upload(memory.get() + done, block.data(), std::min(block_bytes, total - done));
  }
  return memory;
}

double Pool::sweep(int threads, Cache cache) const {
  if (kind_ == GDN_DEVICE_CPU) {
    pass_in_place({states_.get(), bytes()}, threads, cache);
    return 2.0 * static_cast<double>(bytes());
  }
  const size_t half = slots_ / 2 * slot_bytes_;
  device_.copy(states_.get() + half, states_.get(), half);
  return 2.0 * static_cast<double>(half);
}

Rotation Pool::take_over(const harness::Runner& runner) {
  gdnkit::Call& call = runner.call();
  const int64_t sequences = call.state_in.shape[0];
  const size_t per_call = sequences + (call.snapshots.rank > 0 ? call.snapshots.shape[0] : 0);
  Rotation rotation;
  rotation.positions = static_cast<int64_t>(slots_ / per_call);
  // The views keep their shapes and strides, which are those of dense slots.
  const auto rotate = [&](gdn_view& view, void* first, size_t slot_bytes) {
    if (view.rank == 0) return;
    rotation.views.push_back({&view, static_cast<std::byte*>(first), per_call * slot_bytes});
  };
  rotate(call.state_in, states_.get(), slot_bytes_);
  rotate(call.state_out, states_.get(), slot_bytes_);
  rotate(call.snapshots, states_.get() + sequences * slot_bytes_, slot_bytes_);
  if (call.q_conv.history_in.rank == 0) return rotation;

  const size_t history_bytes = call.q_conv.history_in.stride[0] * sizeof(float);
  const harness::Memory& histories = histories_.emplace_back(filled(history_bytes));
  const auto* const fused = static_cast<const std::byte*>(call.q_conv.history_in.data);
  for (gdn_conv* conv : {&call.q_conv, &call.k_conv, &call.v_conv}) {
    std::byte* const first =
        histories.get() + (static_cast<std::byte*>(conv->history_in.data) - fused);
    rotate(conv->history_in, first, history_bytes);
    rotate(conv->history_out, first, history_bytes);
  }
  return rotation;
}

}  // namespace bench
