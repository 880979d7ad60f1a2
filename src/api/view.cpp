#include "api/view.hpp"

#include <algorithm>

#include "api/error.hpp"
#include "api/plan.hpp"

namespace gdn {
namespace {

std::span<const int64_t> strides_of(const gdn_view& view) {
  return {view.stride, static_cast<size_t>(view.rank)};
}

bool check_dtype(const char* name, int32_t dtype, Elements elements) {
  constexpr const char* kNames[] = {"f32", "bf16", "f16", "i32", "i64", "bytes"};
  const bool numbers = elements != Elements::kIndices;
  const char* expected = numbers ? "f32, bf16 or f16" : "i32 or i64";
  if (elements == Elements::kStates) expected = "f32, bf16 or f16, or the bytes of compact slots";
  if (dtype < GDN_F32 || dtype > GDN_BYTES) {
    return refuse(name, ": found dtype ", dtype, ", expected ", expected);
  }
  return (dtype == GDN_BYTES ? elements == Elements::kStates : (dtype <= GDN_F16) == numbers) ||
         refuse(name, ": found dtype ", kNames[dtype], ", expected ", expected);
}

bool measure(const char* name, const gdn_view& view, int64_t element, int64_t& span_bytes) {
  int64_t last = 0;
  bool empty = false;
  bool too_far = false;
  for (int axis = 0; axis < view.rank; ++axis) {
    const int64_t extent = view.shape[axis];
    const int64_t stride = view.stride[axis];
    if (extent < 0) {
      return refuse(name, ": found shape ", shape_of(view), ", expected no negative extent");
    }
    if (stride < 0 || stride > kMaxSpanBytes) {
      return refuse(name, ": found strides ", strides_of(view), ", expected each from 0 to 2^57");
    }
    int64_t reach = 0;
    empty |= extent == 0;
    too_far |= __builtin_mul_overflow(extent - 1, stride, &reach);
    too_far |= __builtin_add_overflow(last, reach, &last);
  }
  span_bytes = 0;
  if (empty) return true;
  if (too_far || last >= kMaxSpanBytes || (last + 1) * element > kMaxSpanBytes) {
    return refuse(name, ": found shape ", shape_of(view), " with strides ", strides_of(view),
                  ", expected a view that spans at most 2^57 bytes");
  }
  span_bytes = (last + 1) * element;
  return true;
}

// The part of `fused` that starts `first` channels into `axis`, with that axis cut into heads.
gdn_view slice_heads(const gdn_view& fused, bool empty, int axis, int64_t first, int heads,
                     int dim) {
  gdn_view part = fused;
  ++part.rank;
  for (int to = fused.rank; to > axis; --to) {
    part.shape[to] = fused.shape[to - 1];
    part.stride[to] = fused.stride[to - 1];
  }
  part.shape[axis] = heads;
  part.shape[axis + 1] = dim;
  part.stride[axis] = empty ? 0 : dim * fused.stride[axis];
  if (!empty) {
    const int64_t offset = first * fused.stride[axis] * element_bytes(fused);
    part.data = static_cast<std::byte*>(fused.data) + offset;
    part.bytes -= offset;
  }
  return part;
}

}  // namespace

bool check_view(const char* name, const gdn_view& view, Elements elements, int64_t& span_bytes) {
  if (view.rank < 1 || view.rank > GDN_MAX_RANK) {
    return refuse(name, ": found rank ", view.rank, ", expected 1 to ", int{GDN_MAX_RANK},
                  view.rank == -1 ? " (gdn_dense_view gives -1 for a bad rank or shape)" : "");
  }
  if (!check_dtype(name, view.dtype, elements)) return false;
  const int64_t element = element_bytes(view);
  if (!measure(name, view, element, span_bytes)) return false;
  if (span_bytes == 0) return true;

  const auto address = reinterpret_cast<uintptr_t>(view.data);
  if (address == 0) return refuse(name, ": found NULL data, expected a buffer");
  if ((address & (element - 1)) != 0) {
    return refuse(name, ": found misaligned data, expected a multiple of ", element, " bytes");
  }
  const uint64_t available = std::min<uint64_t>(view.bytes, UINTPTR_MAX - address);
  return available >= static_cast<uint64_t>(span_bytes) ||
         refuse(name, ": found a buffer of ", available, " bytes, expected at least ", span_bytes,
                " for shape ", shape_of(view), " with strides ", strides_of(view));
}

bool is_same_view(const gdn_view& a, const gdn_view& b) {
  if (a.data != b.data || a.dtype != b.dtype || a.rank != b.rank) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] != b.shape[axis]) return false;
    if (a.shape[axis] > 1 && a.stride[axis] != b.stride[axis]) return false;
  }
  return true;
}

}  // namespace gdn

gdn_view gdn_dense_view(const void* data, size_t bytes, int32_t dtype, int32_t rank,
                        const int64_t* shape) {
  gdn_view view{const_cast<void*>(data), bytes, dtype, -1, {}, {}};
  if (rank < 1 || rank > GDN_MAX_RANK || shape == nullptr) return view;
  int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape[axis];
    view.stride[axis] = stride;
    const int64_t extent = std::max<int64_t>(shape[axis], 1);
    if (shape[axis] < 0 || __builtin_mul_overflow(stride, extent, &stride)) return view;
  }
  view.rank = rank;
  return view;
}

gdn_status gdn_split_qkv(const gdn_plan* plan, const gdn_view* fused, int32_t axis, gdn_view* q,
                         gdn_view* k, gdn_view* v) {
  using namespace gdn;
  int64_t span_bytes = 0;
  if (!check_not_null("plan", plan) || !check_not_null("fused", fused) || !check_not_null("q", q) ||
      !check_not_null("k", k) || !check_not_null("v", v) ||
      !check_range("fused.rank", fused->rank, 1, GDN_MAX_RANK - 1) ||
      !check_view("fused", *fused, Elements::kNumbers, span_bytes) ||
      !check_range("axis", axis, 0, fused->rank - 1)) {
    return GDN_INVALID_ARGUMENT;
  }
  const Options& options = plan->options;
  const int64_t keys = options.key_heads * options.key_dim;
  const int64_t channels = 2 * keys + options.value_heads * options.value_dim;
  if (fused->shape[axis] != channels) {
    return fail(GDN_INVALID_ARGUMENT, "fused: found ", fused->shape[axis], " channels on axis ",
                axis, ", expected 2 Hk K + Hv V = ", channels);
  }
  const gdn_view whole = *fused;  // a result may take its place
  const bool empty = span_bytes == 0;
  *q = slice_heads(whole, empty, axis, 0, options.key_heads, options.key_dim);
  *k = slice_heads(whole, empty, axis, keys, options.key_heads, options.key_dim);
  *v = slice_heads(whole, empty, axis, 2 * keys, options.value_heads, options.value_dim);
  return GDN_OK;
}
