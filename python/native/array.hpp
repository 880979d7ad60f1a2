// Reads the description of a NumPy array or a PyTorch tensor as a gdn_view, without copying it.
#pragma once

#include <gdnkit/gdn.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string_view>

namespace gdn::python {

namespace nb = nanobind;

// A device as DLPack names it.
struct Device {
  int type = nb::device::cpu::value;
  int index = 0;

  bool operator==(const Device&) const = default;
};

// Valid for as long as the Python object lives and is not resized. Strides may be negative.
struct Array {
  gdn_view view{};
  Device device;
  bool is_tensor = false;
  bool read_only = false;
};

// Raises TypeError or ValueError, starting with `name`, for anything that a view cannot describe.
Array read_array(std::string_view name, nb::handle value);

// Only after a tensor has been read.
int torch_thread_count();

// Tells autograd that a list of tensors has changed, or a backward pass might use the new values.
void mark_written(nb::handle tensors);

[[noreturn]] void refuse_type(std::string_view name, nb::handle value);
[[noreturn]] void refuse(PyObject* exception, std::string_view name, std::string_view what);

}  // namespace gdn::python
