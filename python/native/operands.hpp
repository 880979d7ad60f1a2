// Turns a dict of NumPy arrays and PyTorch tensors into a gdn_call, without copying them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <gdnkit/gdn.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace gdn::python {

namespace nb = nanobind;

// A device as DLPack names it.
struct Device {
  int type = nb::device::cpu::value;
  int index = 0;

  bool operator==(const Device&) const = default;
};

// Keeps the arrays alive for as long as the call is in use. Destroy it with the GIL held.
class Operands {
 public:
  // Keys are the fields of gdn_call; entries that are None are absent.
  Operands(const gdnkit::Plan& plan, Device device, const nb::dict& arrays);

  [[nodiscard]] const gdn_call& call() const { return call_; }

  // PyTorch's thread count if a tensor was among the arrays, else 0.
  [[nodiscard]] int torch_threads() const;

 private:
  void set(const gdnkit::Plan& plan, std::string_view name, nb::handle value);
  gdn_view view_of(std::string_view name, nb::handle value, bool written);
  nb::object export_tensor(std::string_view name, nb::handle tensor);
  void drop_batch_of_one();

  gdnkit::Call call_;
  Device device_;
  std::vector<nb::ndarray<nb::ro>> held_;
  bool saw_tensor_ = false;
};

}  // namespace gdn::python
