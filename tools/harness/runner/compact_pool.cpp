#include "harness/runner/compact_pool.hpp"

#include <limits>
#include <utility>

namespace harness {
namespace {

constexpr int64_t kWordBytes = 4;

// A copy of a tensor in a device's memory.
class Uploaded {
 public:
  Uploaded(Device& device, const Tensor& tensor)
      : memory_(device.allocate(tensor.bytes(), Guard::kAfter)),
        view_(gdn_dense_view(memory_.get(), tensor.bytes(), tensor.dtype(), tensor.rank(),
                             tensor.shape().data())) {
    device.upload(memory_.get(), tensor.data(), tensor.bytes());
  }

  [[nodiscard]] const gdn_view& view() const { return view_; }

 private:
  Memory memory_;
  gdn_view view_;
};

}  // namespace

CompactPool::CompactPool(const gdn_config& config, CompactFormat format, int64_t slots, int64_t gap)
    : config_(config),
      plan_(config),
      device_(&device_for(static_cast<gdn_device>(config.device))),
      slots_(slots),
      slot_bytes_(static_cast<int64_t>(plan_.slot_size(format.storage, format.deferred))),
      layout_{GDN_I32, {slots, slot_bytes_ / kWordBytes}, {(slot_bytes_ + gap) / kWordBytes, 1}},
      buffer_("the compact slots", *device_, layout_.bytes(), Guard::kAfter) {}

gdn_view CompactPool::view(int64_t first, int64_t count) const {
  gdn_view view = buffer_.view(layout_.row(first));
  view.dtype = GDN_BYTES;
  view.shape[0] = count;
  view.shape[1] = slot_bytes_;
  view.stride[0] *= kWordBytes;
  return view;
}

void CompactPool::write(const Indices& slots, const Tensor& states) const {
  Tensor given = states;
  copy(slots, given, true);
}

Tensor CompactPool::read(const Indices& slots) const {
  Shape shape = {std::ssize(slots), config_.value_heads, config_.key_dim, config_.value_dim};
  if (config_.state_layout == GDN_STATE_LAYOUT_VK) std::swap(shape[2], shape[3]);
  Tensor states = Tensor::filled(shape, std::numeric_limits<float>::quiet_NaN());
  copy(slots, states, false);
  return states;
}

Tensor CompactPool::words(const Indices& slots) const {
  Tensor words(GDN_I32, {std::ssize(slots), layout_.shape[1]});
  buffer_.read(layout_.rows(slots), words);
  return words;
}

void CompactPool::set_words(const Indices& slots, const Tensor& words) {
  buffer_.write(layout_.rows(slots), words);
}

void CompactPool::copy(const Indices& slots, Tensor& states, bool into_pool) const {
  const Uploaded plain(*device_, states);
  const Uploaded list(*device_, Tensor::of_indices(slots));
  gdnkit::Call call;
  call.state_in = into_pool ? plain.view() : view();
  call.state_out = into_pool ? view() : plain.view();
  (into_pool ? call.write_slots : call.read_slots) = list.view();

  gdnkit::Context context;
  gdnkit::Limits limits;
  context.threads = limits.threads = 1;
  context.workspace_bytes = plan_.workspace_size(limits.cover(call));
  const Memory workspace = device_->allocate(context.workspace_bytes, Guard::kAfter);
  context.workspace = workspace.get();
  context.stream = device_->stream();
  plan_.copy_states(call, context);
  device_->download(states.data(), plain.view().data, states.bytes());
}

}  // namespace harness
