#include "api/binder.hpp"

#include "api/compact.hpp"
#include "api/error.hpp"

namespace gdn {

bool Binder::bind(const Operand& operand, const gdn_view& view) {
  int64_t span_bytes = 0;
  if (!check_view(operand.name, view, operand.elements, span_bytes)) return false;
  Tensor& tensor = operand.tensor(problem_);
  if (view.dtype == GDN_BYTES) {
    if (!map_compact_slots(operand.name, view, problem_.options, tensor)) return false;
  } else {
    const Shape shape(operand.dims, view.rank, problem_.options,
                      {problem_.tokens, problem_.sequences, problem_.snapshot_count});
    if (!map_axes(view, shape, tensor)) return refuse_shape(operand.name, view, shape);
    tensor.dtype = static_cast<gdn_dtype>(view.dtype);
  }
  tensor.data = span_bytes > 0 ? static_cast<std::byte*>(view.data) : nullptr;
  footprints_.add_view(operand.name, view, span_bytes, operand.is_written());
  return true;
}

bool Binder::map_tokens(const int64_t* extent, const int64_t* stride, Tensor& tensor) const {
  tensor.rows = token_axes_.tokens();
  tensor.row_stride = stride[0];
  if (!token_axes_.batched) return extent[0] == token_axes_.length;
  if (extent[0] != token_axes_.sequences || extent[1] != token_axes_.length) return false;
  if (extent[0] > 0 && extent[1] > 1) {
    tensor.row_stride = stride[1];
    tensor.sequence_gap = extent[0] > 1 ? stride[0] - extent[1] * stride[1] : 0;
  }
  return true;
}

bool Binder::map_axes(const gdn_view& view, const Shape& shape, Tensor& tensor) const {
  const bool batched = token_axes_.batched && shape.begin()->kind == Axis::kTokens;
  int spare_axes = view.rank - shape.size() - (batched ? 1 : 0);
  if (spare_axes != 0 && spare_axes != 1) return false;

  const int64_t* extent = view.shape;
  const int64_t* stride = view.stride;
  for (const Axis& axis : shape) {
    int taken = 1;
    bool fits = extent[0] == axis.extent;
    if (axis.kind == Axis::kTokens) {
      fits = map_tokens(extent, stride, tensor);
      taken = batched ? 2 : 1;
    } else if (axis.kind == Axis::kRows || axis.kind == Axis::kSlots) {
      fits |= axis.kind == Axis::kSlots;
      tensor.rows = extent[0];
      tensor.row_stride = stride[0];
    } else if (axis.kind == Axis::kHeadsOrGroups && spare_axes == 1) {
      fits = extent[0] <= axis.extent && extent[1] <= axis.extent &&
             extent[0] * extent[1] == axis.extent;
      tensor.group_size = static_cast<int32_t>(extent[1]);
      tensor.group_stride = stride[0];
      tensor.head_stride = stride[1];
      taken = 2;
      spare_axes = 0;
    } else if (axis.kind == Axis::kChannels) {
      tensor.channel_stride = stride[0];
    } else if (axis.kind == Axis::kInner) {
      tensor.inner_stride = stride[0];
    } else {
      tensor.head_stride = stride[0];
    }
    if (!fits) return false;
    extent += taken;
    stride += taken;
  }
  return spare_axes == 0;
}

bool Binder::refuse_shape(const char* name, const gdn_view& view, const Shape& shape) const {
  Message message = Message::start();
  message << name << ": found shape " << shape_of(view) << ", expected [";
  for (const Axis& axis : shape) {
    if (&axis != shape.begin()) message << ", ";
    if (axis.kind == Axis::kTokens && token_axes_.batched) {
      message << "N = " << token_axes_.sequences << ", L = " << token_axes_.length;
    } else if (axis.kind == Axis::kSlots) {
      message << axis.letter;
    } else {
      message << axis.letter << " = " << axis.extent;
    }
  }
  message << "]";
  return false;
}

}  // namespace gdn
