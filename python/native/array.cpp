// nb::ndarray takes a microsecond an array, which is most of the cost of a short call. So tensors
// are read through DLPack's C exchange table, and NumPy arrays through the buffer protocol.
#include "array.hpp"

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>

#include "shutdown.hpp"

namespace gdn::python {
namespace {

using nb::dlpack::dltensor;
using nb::dlpack::dtype_code;

// DLPackExchangeAPI, as far as it is used here.
struct ExchangeTable {
  std::uint32_t major, minor;
  void *previous, *allocate, *export_managed, *import_managed;
  int (*describe)(void* object, dltensor* out);
};

struct Torch {
  explicit Torch(nb::handle module)
      : tensor(module.attr("Tensor")),
        to_dlpack(module.attr("to_dlpack")),
        is_grad_enabled(module.attr("is_grad_enabled")),
        get_num_threads(module.attr("get_num_threads")),
        increment_version(module.attr("_C").attr("_increment_version")),
        is_neg(tensor.attr("is_neg")),
        storage_offset(tensor.attr("storage_offset")),
        requires_grad(nb::steal(PyUnicode_InternFromString("requires_grad"))) {
    constexpr const char* kCapsule = "dlpack_exchange_api";
    const nb::object capsule = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), kCapsule) == 0) return;
    const auto* table = static_cast<ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kCapsule));
    if (table->major == 1) describe = table->describe;
  }

  nb::object tensor, to_dlpack, is_grad_enabled, get_num_threads, increment_version, is_neg,
      storage_offset, requires_grad;
  decltype(ExchangeTable::describe) describe = nullptr;
};

// Null until someone else has imported PyTorch. Never freed: it may outlive the interpreter.
const Torch* loaded_torch() {
  static const Torch* torch = nullptr;
  if (torch != nullptr) return torch;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (module.is_valid() && nb::hasattr(module, "to_dlpack")) torch = new Torch(module);
  return torch;
}

std::string dtype_name(nb::handle value) {
  return nb::str(nb::getattr(value, "dtype", nb::none())).c_str();
}

// An array is valid by construction, so its buffer reaches at least to its last element.
template <class Extent, class StrideOf>
void set_axes(std::string_view name, gdn_view& view, int rank, const Extent* shape,
              StrideOf stride_of, std::int64_t element_bytes) {
  if (rank == 0 || rank > GDN_MAX_RANK) {
    refuse(
        PyExc_ValueError, name,
        "found " + std::to_string(rank) + " axes, expected 1 to " + std::to_string(GDN_MAX_RANK));
  }
  view.rank = rank;
  std::int64_t last = 0;
  bool empty = false;
  for (int axis = 0; axis < rank; ++axis) {
    view.shape[axis] = shape[axis];
    view.stride[axis] = shape[axis] > 1 ? stride_of(axis) : std::abs(stride_of(axis));
    last += (shape[axis] - 1) * view.stride[axis];
    empty |= shape[axis] == 0;
  }
  view.bytes = empty ? 0 : (last + 1) * element_bytes;
}

gdn_dtype tensor_dtype(std::string_view name, nb::handle value, nb::dlpack::dtype type) {
  if (type == nb::dtype<float>()) return GDN_F32;
  if (type == nb::dlpack::dtype{static_cast<std::uint8_t>(dtype_code::Bfloat), 16, 1})
    return GDN_BF16;
  if (type == nb::dlpack::dtype{static_cast<std::uint8_t>(dtype_code::Float), 16, 1})
    return GDN_F16;
  if (type == nb::dtype<std::int32_t>()) return GDN_I32;
  if (type == nb::dtype<std::int64_t>()) return GDN_I64;
  if (type == nb::dtype<std::uint8_t>()) return GDN_BYTES;
  refuse_type(name, value);
}

// A view of a storage without memory has an address all the same: its offset from null. Asking for
// the offset takes time, and no storage is large enough for a high address to be one.
bool lacks_memory(nb::handle value, const gdn_view& view, int element_bytes, const Torch& torch) {
  const std::uint64_t address = reinterpret_cast<std::uintptr_t>(view.data);
  if (address >> 44 != 0) return false;
  return address == 0 ||
         address == nb::cast<std::uint64_t>(torch.storage_offset(value)) * element_bytes;
}

Array read_tensor(std::string_view name, nb::handle value, const Torch& torch) {
  if (nb::cast<bool>(value.attr(torch.requires_grad)) && nb::cast<bool>(torch.is_grad_enabled())) {
    refuse(PyExc_ValueError, name,
           "requires a gradient, which this call cannot give; call it under torch.no_grad() or "
           "detach the tensor");
  }
  if (nb::cast<bool>(torch.is_neg(value))) {  // DLPack would drop the sign
    refuse(PyExc_ValueError, name, "found a lazily negated tensor, expected its resolve_neg()");
  }

  dltensor tensor;
  nb::object capsule;
  try {
    if (torch.describe != nullptr && value.type().is(torch.tensor)) {
      if (torch.describe(value.ptr(), &tensor) != 0) throw nb::python_error();
    } else {  // a subclass, or an older PyTorch; a DLManagedTensor starts with its DLTensor
      capsule = torch.to_dlpack(value);
      tensor = *static_cast<dltensor*>(nb::cast<nb::capsule>(capsule).data("dltensor"));
    }
  } catch (const nb::python_error& error) {
    const std::string cause = nb::str(error.value()).c_str();
    refuse(PyExc_TypeError, name,
           "expected a strided tensor with memory: " + cause.substr(0, cause.find('\n')));
  }

  Array array;
  array.is_tensor = true;
  array.device = {tensor.device.device_type, tensor.device.device_id};
  array.view.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  array.view.dtype = tensor_dtype(name, value, tensor.dtype);
  const auto stride_of = [&](int axis) {
    if (tensor.strides != nullptr) return tensor.strides[axis];
    std::int64_t dense = 1;
    for (int inner = axis + 1; inner < tensor.ndim; ++inner) dense *= tensor.shape[inner];
    return dense;
  };
  set_axes(name, array.view, tensor.ndim, tensor.shape, stride_of, tensor.dtype.bits / 8);

  if (array.view.bytes > 0 && lacks_memory(value, array.view, tensor.dtype.bits / 8, torch)) {
    refuse(PyExc_TypeError, name,
           std::string("found a ") + nb::inst_name(value).c_str() +
               " without memory of its own, expected a plain tensor, as from a wrapper's wait() or "
               "to_local()");
  }
  return array;
}

gdn_dtype buffer_dtype(std::string_view name, nb::handle value, const Py_buffer& buffer) {
  if (buffer.format == nullptr) return GDN_BF16;
  std::string_view format = buffer.format;
  if (format.starts_with('=')) format.remove_prefix(1);
  if (format == "f") return GDN_F32;
  if (format == "e") return GDN_F16;
  if (format == "B") return GDN_BYTES;
  if (format == "i" || format == "l" || format == "q") {
    return buffer.itemsize == 4 ? GDN_I32 : GDN_I64;
  }
  refuse_type(name, value);
}

Array read_buffer(std::string_view name, nb::handle value) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    // The bfloat16 of ml_dtypes has no format character, so it is exported without one.
    if (dtype_name(value) != "bfloat16") refuse_type(name, value);
    if (PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);

  Array array;
  array.read_only = buffer.readonly != 0;
  array.view.data = buffer.buf;
  array.view.dtype = buffer_dtype(name, value, buffer);
  const auto stride_of = [&](int axis) {
    if (buffer.strides[axis] % buffer.itemsize != 0) {
      refuse(PyExc_ValueError, name,
             "found a stride of " + std::to_string(buffer.strides[axis]) +
                 " bytes, expected a whole number of elements");
    }
    return buffer.strides[axis] / buffer.itemsize;
  };
  set_axes(name, array.view, buffer.ndim, buffer.shape, stride_of, buffer.itemsize);
  return array;
}

}  // namespace

Array read_array(std::string_view name, nb::handle value) {
  const Torch* torch = PyObject_CheckBuffer(value.ptr()) != 0 ? nullptr : loaded_torch();
  return torch != nullptr && nb::isinstance(value, torch->tensor) ? read_tensor(name, value, *torch)
                                                                  : read_buffer(name, value);
}

int torch_thread_count() { return nb::cast<int>(loaded_torch()->get_num_threads()); }

void mark_written(nb::handle tensors) { call_python(loaded_torch()->increment_version, tensors); }

void refuse_type(std::string_view name, nb::handle value) {
  refuse(PyExc_TypeError, name,
         nb::hasattr(value, "dtype") ? "found dtype " + dtype_name(value) +
                                           ", expected float32, bfloat16 or float16, or for "
                                           "indices int32 or int64; only a compact pool is uint8"
                                     : std::string("found ") + nb::inst_name(value).c_str() +
                                           ", expected a NumPy array or a PyTorch tensor");
}

void refuse(PyObject* exception, std::string_view name, std::string_view what) {
  PyErr_SetString(exception, std::string(name).append(": ").append(what).c_str());
  throw nb::python_error();
}

}  // namespace gdn::python
