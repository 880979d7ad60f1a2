#include "operands.hpp"

#include <algorithm>
#include <string>

#include "shutdown.hpp"

namespace gdn::python {
namespace {

std::string device_name(Device device) {
  if (device.type == nb::device::cpu::value) return "cpu";
  const bool gpu = device.type == nb::device::cuda::value || device.type == nb::device::rocm::value;
  return gpu ? "cuda:" + std::to_string(device.index) : "another device";
}

bool holds_states(std::string_view name) {
  const Operand* operand = find_operand(name);
  return operand != nullptr && operand->elements == Elements::kStates;
}

// An array is refused even if it holds one integer, since reading it would wait for its GPU.
std::int64_t read_integer(std::string_view name, nb::handle value) {
  if (PyIndex_Check(value.ptr()) == 0 || nb::hasattr(value, "__len__") ||
      nb::isinstance<nb::bool_>(value)) {
    refuse(PyExc_TypeError, name,
           std::string("found ") + nb::inst_name(value).c_str() + ", expected an int");
  }
  const Py_ssize_t integer = PyNumber_AsSsize_t(value.ptr(), nullptr);  // saturates
  if (integer == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return integer;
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
  if (const Operand* operand = find_operand(name)) {
    if (operand->is_fused()) return set_fused(plan, operand, value);
    operand->view(call_) = view_of(name, value, operand->is_written());
    return;
  }
  if (name == "max_seqlen") {
    call_.max_seqlen = read_integer(name, value);
    return;
  }
  if (name != "journal") refuse(PyExc_TypeError, name, "not an operand on this device");
  const gdn_view journal = view_of(name, value, true);
  call_.journal = journal.data;
  call_.journal_bytes = journal.bytes;
}

// It comes as one array over the fused q|k|v channels, or as a tuple of three.
void Operands::set_fused(const gdnkit::Plan& plan, const Operand* first, nb::handle value) {
  const std::string_view name = first->fused_name;
  const auto part = [&](int qkv) -> gdn_view& { return first[qkv * kFusedStride].view(call_); };
  if (nb::isinstance<nb::tuple>(value) && nb::len(value) == kQkvCount) {
    for (const Qkv qkv : {kQuery, kKey, kValue}) {
      part(qkv) = view_of(name, nb::borrow<nb::tuple>(value)[int{qkv}], first->is_written());
    }
    return;
  }
  const gdn_view fused = view_of(name, value, first->is_written());
  if (gdn_split_qkv(plan.get(), &fused, first->fused_axis(), &part(kQuery), &part(kKey),
                    &part(kValue)) != GDN_OK) {
    refuse(PyExc_ValueError, name, gdn_last_error());
  }
}

gdn_view Operands::view_of(std::string_view name, nb::handle value, bool written) {
  if (!value.is(latest_)) latest_array_ = read_array(name, value);
  latest_ = value;
  const auto [view, device, is_tensor, read_only] = latest_array_;
  saw_tensor_ |= is_tensor;
  if (view.dtype == GDN_BYTES && !holds_states(name)) refuse_type(name, value);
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
    return view_of(name, copies_.emplace_back(call_python(value.type().attr("copy"), value)),
                   false);
  }
  return view;
}

// flash-linear-attention packs sequences as [1, T, ...], where the library expects [T, ...].
void Operands::drop_batch_of_one() {
  for (const Operand& operand : kOperands) {
    gdn_view& view = operand.view(call_);
    if (!operand.is_per_token() || view.rank < 2 || view.shape[0] != 1) continue;
    std::copy(view.shape + 1, view.shape + view.rank, view.shape);
    std::copy(view.stride + 1, view.stride + view.rank, view.stride);
    --view.rank;
  }
}

}  // namespace gdn::python
