#include "operands.hpp"

#include <algorithm>
#include <array>
#include <string>

namespace gdn::python {
namespace {

struct Field {
  std::string_view name;
  gdn_view gdn_call::*view;
  bool written = false;
};

constexpr std::array kFields{
    Field{"q", &gdn_call::q},
    Field{"k", &gdn_call::k},
    Field{"v", &gdn_call::v},
    Field{"g", &gdn_call::g},
    Field{"beta", &gdn_call::beta},
    Field{"o", &gdn_call::o, true},
    Field{"state_in", &gdn_call::state_in},
    Field{"state_out", &gdn_call::state_out, true},
    Field{"A_log", &gdn_call::A_log},
    Field{"dt_bias", &gdn_call::dt_bias},
    Field{"cu_seqlens", &gdn_call::cu_seqlens},
    Field{"read_slots", &gdn_call::read_slots},
    Field{"write_slots", &gdn_call::write_slots},
    Field{"snapshot_at", &gdn_call::snapshot_at},
    Field{"snapshot_slots", &gdn_call::snapshot_slots},
    Field{"snapshots", &gdn_call::snapshots, true},
    Field{"parent_ids", &gdn_call::parent_ids},
    Field{"last_accepted", &gdn_call::last_accepted},
    Field{"z", &gdn_call::z},
    Field{"norm_weight", &gdn_call::norm_weight},
};

// These come as one array over the fused q|k|v channels, or as a tuple of three.
struct ConvField {
  std::string_view name;
  gdn_view gdn_conv::*view;
  int channel_axis;
  bool written = false;
};

constexpr std::array kConvFields{
    ConvField{"conv_weight", &gdn_conv::weight, 0},
    ConvField{"conv_bias", &gdn_conv::bias, 0},
    ConvField{"history_in", &gdn_conv::history_in, 1},
    ConvField{"history_out", &gdn_conv::history_out, 1, true},
    ConvField{"history_snapshots", &gdn_conv::snapshots, 1, true},
    ConvField{"conv_out", &gdn_conv::output, 1, true},
};

std::string device_name(Device device) {
  if (device.type == nb::device::cpu::value) return "cpu";
  const bool gpu = device.type == nb::device::cuda::value || device.type == nb::device::rocm::value;
  return gpu ? "cuda:" + std::to_string(device.index) : "another device";
}

}  // namespace

Operands::Operands(const gdnkit::Plan& plan, Device device, const nb::dict& arrays)
    : device_(device) {
  for (const auto [name, value] : arrays) {
    if (!value.is_none()) set(plan, nb::borrow<nb::str>(name).c_str(), value);
  }
  if (call_.cu_seqlens.rank != 0 && call_.q.rank == 4 && call_.q.shape[0] == 1) drop_batch_of_one();
}

void Operands::set(const gdnkit::Plan& plan, std::string_view name, nb::handle value) {
  for (const Field& field : kFields) {
    if (field.name != name) continue;
    call_.*field.view = view_of(name, value, field.written);
    return;
  }
  for (const ConvField& field : kConvFields) {
    if (field.name != name) continue;
    std::array<gdn_view, 3> parts{};
    if (nb::isinstance<nb::tuple>(value) && nb::len(value) == parts.size()) {
      for (std::size_t i = 0; i < parts.size(); ++i) {
        parts[i] = view_of(name, nb::borrow<nb::tuple>(value)[i], field.written);
      }
    } else if (const gdn_view fused = view_of(name, value, field.written);
               gdn_split_qkv(plan.get(), &fused, field.channel_axis, &parts[0], &parts[1],
                             &parts[2]) != GDN_OK) {
      refuse(PyExc_ValueError, name, gdn_last_error());
    }
    call_.q_conv.*field.view = parts[0];
    call_.k_conv.*field.view = parts[1];
    call_.v_conv.*field.view = parts[2];
    return;
  }
  if (name != "journal") refuse(PyExc_TypeError, name, "not an operand on this device");
  const gdn_view journal = view_of(name, value, true);
  call_.journal = journal.data;
  call_.journal_bytes = journal.bytes;
}

gdn_view Operands::view_of(std::string_view name, nb::handle value, bool written) {
  if (!value.is(latest_)) latest_array_ = read_array(name, value);
  latest_ = value;
  const auto [view, device, is_tensor, read_only] = latest_array_;
  saw_tensor_ |= is_tensor;
  if (device != device_) {
    refuse(PyExc_ValueError, name,
           "found on " + device_name(device) + ", expected on " + device_name(device_));
  }
  if (written && read_only) {
    refuse(PyExc_ValueError, name, "found a read-only array, expected a writable one");
  }
  if (written && is_tensor) written_tensors_.append(value);
  // Views cannot run backwards, as NumPy's x[::-1] does. This is the one case that is copied.
  if (!written && *std::min_element(view.stride, view.stride + view.rank) < 0) {
    return view_of(name, copies_.emplace_back(value.attr("copy")()), false);
  }
  return view;
}

// flash-linear-attention packs sequences as [1, T, ...], where the library expects [T, ...].
void Operands::drop_batch_of_one() {
  for (gdn_view* view :
       {&call_.q, &call_.k, &call_.v, &call_.g, &call_.beta, &call_.o, &call_.z, &call_.parent_ids,
        &call_.q_conv.output, &call_.k_conv.output, &call_.v_conv.output}) {
    if (view->rank < 2 || view->shape[0] != 1) continue;
    std::copy(view->shape + 1, view->shape + view->rank, view->shape);
    std::copy(view->stride + 1, view->stride + view->rank, view->stride);
    --view->rank;
  }
}

}  // namespace gdn::python
