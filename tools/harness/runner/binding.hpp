// A case's tensors, laid out in a device's memory as a Placement says, and the call that names
// them.
#pragma once

#include <deque>

#include "harness/cases/case.hpp"
#include "harness/cases/random.hpp"
#include "harness/runner/buffer.hpp"
#include "harness/runner/placement.hpp"

namespace harness {

class Binding {
 public:
  Binding(const Case& c, const gdnkit::Plan& plan, Device& device, const Placement& placement);

  gdnkit::Call& call() { return call_; }
  [[nodiscard]] const Slots& slots() const { return slots_; }

  // Memory that the library may write as it likes.
  Buffer allocate(const std::string& name, size_t bytes);
  gdn_view add_input(const std::string& name, const Tensor& values);
  gdn_view add_output(const std::string& name, int64_t heads, int64_t dim);

  void upload(const std::string& input, const Tensor& values);
  [[nodiscard]] Tensors download() const;

  void checkpoint();
  // Throws if anything has changed but the outputs, or anything at all.
  void check(bool outputs_may_change) const;

 private:
  // A tensor in a buffer.
  struct Placed {
    Buffer* buffer;
    Layout layout;
  };
  // The tensor that some rows of a Placed make up.
  struct Stored {
    Buffer* buffer;
    std::vector<Layout> pieces;
    gdn_dtype dtype;
    Shape shape;
  };
  struct Carried {
    gdn_view in{}, out{}, snapshots{};
  };

  Layout lay_out(gdn_dtype dtype, const Shape& shape, bool swap_last_axes);
  Placed place(const std::string& name, gdn_dtype dtype, const Shape& shape,
               bool swap_last_axes = false);
  [[nodiscard]] Shape view_shape(const std::string& name, const Shape& shape) const;
  [[nodiscard]] Shape token_shape(const Shape& rest) const;

  gdn_view bind_input(const std::string& name, const Tensor& values, const Placed& placed);
  gdn_view bind_input(const std::string& name, const Tensor& values);
  gdn_view bind_output(const std::string& name, const Shape& shape);
  void bind_projection(const Case& c, const std::vector<std::string>& names);
  void bind_slots(const Case& c);
  Carried bind_carried(const Case& c, const std::string& kind, const std::string& snapshots);
  void bind_convolution(const Case& c, const gdnkit::Plan& plan);

  Device& device_;
  Placement placement_;
  Sizes sizes_;
  Random random_;
  Slots slots_;
  std::deque<Buffer> buffers_;
  std::map<std::string, Stored> inputs_, outputs_;
  gdnkit::Call call_;
};

}  // namespace harness
