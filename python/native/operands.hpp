// Turns a dict of NumPy arrays and PyTorch tensors into a gdn_call, without copying them.
#pragma once

#include <gdnkit/gdn.hpp>
#include <string_view>
#include <vector>

#include "array.hpp"
#include "core/operands.hpp"

namespace gdn::python {

// The dict must outlive this. Destroy it with the GIL held.
class Operands {
 public:
  // Keys are fused names from the table of operands, "journal" or "max_seqlen". Entries that are
  // None are absent.
  Operands(const gdnkit::Plan& plan, Device device, const nb::dict& arrays);

  [[nodiscard]] const gdn_call& call() const { return call_; }

  // PyTorch's thread count if a tensor was among the arrays, else 0.
  [[nodiscard]] int torch_threads() const { return saw_tensor_ ? torch_thread_count() : 0; }

  void mark_outputs_written() const {
    if (!written_tensors_.empty()) mark_written(written_tensors_);
  }

 private:
  void set(const gdnkit::Plan& plan, std::string_view name, nb::handle value);
  void set_fused(const gdnkit::Plan& plan, const Operand* first, nb::handle value);
  gdn_view view_of(std::string_view name, nb::handle value, bool written);
  void drop_batch_of_one();

  gdnkit::Call call_;
  Device device_;
  std::vector<nb::object> copies_;
  nb::handle latest_;  // a pool comes twice in a row, and is read once
  Array latest_array_;
  nb::list written_tensors_;
  bool saw_tensor_ = false;
};

}  // namespace gdn::python
