#include "bench/pool.hpp"

#include <algorithm>

#include "bench/machine.hpp"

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

// Keeps the view's shape and strides, which are those of dense slots.
void move_to(gdn_view& view, std::byte* data, size_t slot_bytes) {
  if (view.rank == 0) return;
  view.data = data;
  view.bytes = view.shape[0] * slot_bytes;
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

double Pool::sweep(int threads) const {
  if (kind_ == GDN_DEVICE_CPU) {
    pass_in_place({states_.get(), bytes()}, threads);
    return 2.0 * static_cast<double>(bytes());
  }
  const size_t half = slots_ / 2 * slot_bytes_;
  device_.copy(states_.get() + half, states_.get(), half);
  return 2.0 * static_cast<double>(half);
}

std::vector<gdnkit::Call> Pool::spread(const harness::Runner& runner) {
  gdnkit::Call call = runner.call();
  const int64_t sequences = call.state_in.shape[0];
  const size_t per_call = sequences + (call.snapshots.rank > 0 ? call.snapshots.shape[0] : 0);

  gdn_conv* const convs[] = {&call.q_conv, &call.k_conv, &call.v_conv};
  int64_t channels = 0;
  for (const gdn_conv* conv : convs) channels += conv->weight.shape[0] * conv->weight.shape[1];
  const int64_t taps = call.q_conv.history_in.shape[3];
  const size_t history_bytes = channels * taps * sizeof(float);
  if (history_bytes > 0) histories_.push_back(filled(history_bytes));

  std::vector<gdnkit::Call> calls;
  for (size_t slot = 0; slot + per_call <= slots_; slot += per_call) {
    std::byte* const states = states_.get() + slot * slot_bytes_;
    move_to(call.state_in, states, slot_bytes_);
    move_to(call.state_out, states, slot_bytes_);
    move_to(call.snapshots, states + sequences * slot_bytes_, slot_bytes_);
    if (history_bytes > 0) {
      const auto parts = runner.plan().split_qkv(
          gdnkit::dense_view(histories_.back().get() + slot * history_bytes,
                             sequences * history_bytes, GDN_F32, {sequences, channels, taps}),
          1);
      for (int i = 0; i < 3; ++i) convs[i]->history_in = convs[i]->history_out = parts[i];
    }
    calls.push_back(call);
  }
  return calls;
}

}  // namespace bench
