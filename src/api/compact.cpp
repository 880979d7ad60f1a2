#include "api/compact.hpp"

#include "api/error.hpp"
#include "api/plan.hpp"
#include "core/compact.hpp"

namespace gdn {
namespace {

constexpr int kAlignment = 16;  // of a GPU's widest access

bool check_precision(const char* name, const Options& options) {
  return options.precision != GDN_PRECISION_REPRODUCIBLE ||
         refuse(name, ": found compact slots with precision=reproducible, expected plain states, ",
                "since the bits would depend on when a slot was rewritten");
}

CompactFormat format_of(const Options& options, bool int16, int deferred) {
  return {int16 ? Storage::kInt16 : Storage::kFloat32, static_cast<uint8_t>(deferred),
          options.per_channel_gate};
}

bool find_format(const Options& options, int64_t width, CompactFormat& format) {
  for (int deferred = 0; deferred <= GDN_MAX_DEFERRED; ++deferred) {
    format = format_of(options, width % 128 != 0, deferred);
    if (compact_slot_bytes(options, format) == width) return true;
  }
  return false;
}

}  // namespace

bool map_compact_slots(const char* name, const gdn_view& view, const Options& options,
                       Tensor& tensor) {
  if (!check_precision(name, options)) return false;
  if (view.rank != 2 || !find_format(options, view.shape[1], tensor.compact)) {
    return refuse(name, ": found bytes of shape ", shape_of(view),
                  ", expected [S, B] with a B that gdn_slot_size gives for this plan");
  }
  const int64_t pitch = view.shape[0] > 1 ? view.stride[0] : 0;
  if (view.shape[0] > 0 && (view.stride[1] != 1 || pitch % kAlignment != 0)) {
    return refuse(name, ": found compact slots with strides [", view.stride[0], ", ",
                  view.stride[1], "], expected [a multiple of ", kAlignment, ", 1]");
  }
  if (view.shape[0] > 0 && reinterpret_cast<uintptr_t>(view.data) % kAlignment != 0) {
    return refuse(name, ": found misaligned compact slots, expected a multiple of ", kAlignment,
                  " bytes");
  }
  if (view.shape[0] == 0) tensor.compact = {};  // a tensor without data is absent
  tensor.dtype = GDN_F32;
  tensor.rows = view.shape[0];
  tensor.row_stride = pitch / element_bytes(GDN_F32);
  tensor.head_stride = compact_head_bytes(options, tensor.compact) / element_bytes(GDN_F32);
  return true;
}

}  // namespace gdn

gdn_status gdn_slot_size(const gdn_plan* plan, int32_t storage, int32_t deferred, size_t* bytes) {
  using namespace gdn;
  if (!check_not_null("plan", plan) || !check_not_null("bytes", bytes) ||
      !check_range("storage", storage, GDN_STORAGE_FLOAT32, GDN_STORAGE_INT16) ||
      !check_range("deferred", deferred, 0, GDN_MAX_DEFERRED) ||
      !check_precision("plan", plan->options)) {
    return GDN_INVALID_ARGUMENT;
  }
  const CompactFormat format = format_of(plan->options, storage == GDN_STORAGE_INT16, deferred);
  *bytes = static_cast<size_t>(compact_slot_bytes(plan->options, format));
  return GDN_OK;
}
