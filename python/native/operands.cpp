#include "operands.hpp"

#include <algorithm>
#include <array>
#include <optional>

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

struct Torch {
  nb::object tensor, to_dlpack, is_grad_enabled, get_num_threads, requires_grad;
};

// Null until someone else has imported PyTorch. Never freed: it may outlive the interpreter.
const Torch* loaded_torch() {
  static const Torch* torch = nullptr;
  if (torch != nullptr) return torch;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module.is_valid() || !nb::hasattr(module, "to_dlpack")) return nullptr;
  torch = new Torch{module.attr("Tensor"), module.attr("to_dlpack"), module.attr("is_grad_enabled"),
                    module.attr("get_num_threads"),
                    nb::steal(PyUnicode_InternFromString("requires_grad"))};
  return torch;
}

bool is_tensor(nb::handle value) {
  const Torch* torch = loaded_torch();
  return torch != nullptr &&
         PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(torch->tensor.ptr()));
}

std::string about(std::string_view name, const std::string& what) {
  return std::string(name) + ": " + what;
}

std::string dtype_name(nb::handle value) {
  return nb::str(nb::getattr(value, "dtype", nb::none())).c_str();
}

[[noreturn]] void refuse_type(std::string_view name, nb::handle value) {
  const std::string message =
      nb::hasattr(value, "dtype")
          ? "found dtype " + dtype_name(value) +
                ", expected float32, bfloat16 or float16 for numbers and int32 or int64 for indices"
          : std::string("found ") + nb::inst_name(value).c_str() +
                ", expected a NumPy array or a PyTorch tensor";
  throw nb::type_error(about(name, message).c_str());
}

std::optional<gdn_dtype> dtype_of(nb::dlpack::dtype type) {
  constexpr auto kFloat = static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float);
  constexpr auto kBfloat = static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat);
  if (type == nb::dtype<float>()) return GDN_F32;
  if (type == nb::dlpack::dtype{kBfloat, 16, 1}) return GDN_BF16;
  if (type == nb::dlpack::dtype{kFloat, 16, 1}) return GDN_F16;
  if (type == nb::dtype<std::int32_t>()) return GDN_I32;
  if (type == nb::dtype<std::int64_t>()) return GDN_I64;
  return std::nullopt;
}

std::string device_name(Device device) {
  if (device.type == nb::device::cpu::value) return "cpu";
  const bool gpu = device.type == nb::device::cuda::value || device.type == nb::device::rocm::value;
  return gpu ? "cuda:" + std::to_string(device.index) : "another device";
}

bool import_array(nb::handle source, bool written, nb::ndarray<nb::ro>& array) {
  if (!written) return nb::try_cast(source, array, false) && array.is_valid();
  nb::ndarray<> writable;
  if (!nb::try_cast(source, writable, false) || !writable.is_valid()) return false;
  array = nb::ndarray<nb::ro>(writable);
  return true;
}

// An array is valid by construction, so its buffer reaches at least to its last element.
gdn_view describe(const nb::ndarray<nb::ro>& array, gdn_dtype dtype) {
  gdn_view view{};
  view.data = const_cast<void*>(array.data());
  view.dtype = dtype;
  view.rank = static_cast<std::int32_t>(array.ndim());
  std::int64_t last = 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = array.shape_ptr()[axis];
    view.stride[axis] = view.shape[axis] > 1 ? array.stride(axis) : std::abs(array.stride(axis));
    last += (view.shape[axis] - 1) * view.stride[axis];
  }
  view.bytes = array.size() == 0 ? 0 : (last + 1) * array.itemsize();
  return view;
}

}  // namespace

Operands::Operands(const gdnkit::Plan& plan, Device device, const nb::dict& arrays)
    : device_(device) {
  held_.reserve(arrays.size());
  for (const auto [name, value] : arrays) {
    if (!value.is_none()) set(plan, nb::borrow<nb::str>(name).c_str(), value);
  }
  if (call_.cu_seqlens.rank != 0 && call_.q.rank == 4 && call_.q.shape[0] == 1) drop_batch_of_one();
}

int Operands::torch_threads() const {
  return saw_tensor_ ? nb::cast<int>(loaded_torch()->get_num_threads()) : 0;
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
      throw nb::value_error(about(name, gdn_last_error()).c_str());
    }
    call_.q_conv.*field.view = parts[0];
    call_.k_conv.*field.view = parts[1];
    call_.v_conv.*field.view = parts[2];
    return;
  }
  if (name != "journal") throw nb::type_error(about(name, "not an operand of a call").c_str());
  const gdn_view journal = view_of(name, value, true);
  call_.journal = journal.data;
  call_.journal_bytes = journal.bytes;
}

// torch.to_dlpack takes an eighth of the time of Tensor.__dlpack__, and accepts parameters.
nb::object Operands::export_tensor(std::string_view name, nb::handle tensor) {
  const Torch& torch = *loaded_torch();
  saw_tensor_ = true;
  if (nb::cast<bool>(tensor.attr(torch.requires_grad)) && nb::cast<bool>(torch.is_grad_enabled())) {
    throw nb::value_error(about(name,
                                "requires a gradient, and gdnkit has no backward pass; call it "
                                "under torch.no_grad() or detach the tensor")
                              .c_str());
  }
  try {
    return torch.to_dlpack(tensor);
  } catch (const nb::python_error& error) {
    const std::string cause = nb::str(error.value()).c_str();
    throw nb::type_error(about(name, "expected a strided tensor with memory: " + cause).c_str());
  }
}

gdn_view Operands::view_of(std::string_view name, nb::handle value, bool written) {
  const nb::object source = is_tensor(value) ? export_tensor(name, value) : nb::borrow(value);
  nb::ndarray<nb::ro> array;
  std::optional<gdn_dtype> dtype;
  if (import_array(source, written, array)) {
    dtype = dtype_of(array.dtype());
  } else if (dtype_name(value) == "bfloat16") {  // ml_dtypes, which NumPy cannot export
    if (import_array(value.attr("view")("uint16"), written, array)) dtype = GDN_BF16;
  } else if (written && import_array(source, false, array)) {
    throw nb::value_error(about(name, "found a read-only array, expected a writable one").c_str());
  }
  if (!dtype) refuse_type(name, value);

  if (array.ndim() == 0 || array.ndim() > GDN_MAX_RANK) {
    throw nb::value_error(about(name, "found " + std::to_string(array.ndim()) +
                                          " axes, expected 1 to " + std::to_string(GDN_MAX_RANK))
                              .c_str());
  }
  if (const Device found{array.device_type(), array.device_id()}; found != device_) {
    throw nb::value_error(
        about(name, "found on " + device_name(found) + ", expected on " + device_name(device_))
            .c_str());
  }

  const gdn_view view = describe(array, *dtype);
  // Views cannot run backwards, as NumPy's x[::-1] does. This is the one case that is copied.
  if (!written && *std::min_element(view.stride, view.stride + view.rank) < 0) {
    return view_of(name, value.attr("copy")(), false);
  }
  held_.push_back(std::move(array));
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
