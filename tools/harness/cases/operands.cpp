#include "harness/cases/operands.hpp"

#include <algorithm>

#include "core/operands.hpp"
#include "harness/cases/spelling.hpp"

namespace harness {
namespace {

using gdn::Axis;
using gdn::Operand;

// A case has a row for each sequence where a call has slots. It leaves out what has no name here.
constexpr std::pair<std::string_view, std::string_view> kCaseNames[] = {
    {"state_in", "initial_state"},
    {"state_out", "final_state"},
    {"d_state_in", "d_initial_state"},
    {"d_state_out", "d_final_state"},
    {"history_in", "initial_history"},
    {"history_out", "final_history"},
    {"read_slots", ""},
    {"write_slots", ""},
    {"snapshot_slots", ""},
    {"conv_out", ""}};

std::string_view name_in_case(const Operand& operand) {
  for (const auto& [in_call, in_case] : kCaseNames) {
    if (in_call == operand.fused_name) return in_case;
  }
  return operand.fused_name;
}

const Operand* operand_of(const std::string& tensor) {
  for (const Operand& operand : gdn::kOperands) {
    if (!tensor.empty() && name_in_case(operand) == tensor) return &operand;
  }
  return nullptr;
}

// In the order of gdn_call's fields.
std::vector<std::string> names(bool written) {
  std::map<size_t, std::string> by_offset;
  for (const Operand& operand : gdn::kOperands) {
    const std::string name(name_in_case(operand));
    if (operand.is_written() != written || operand_of(name) != &operand) continue;
    by_offset[operand.view_offset] = name;
  }
  std::vector<std::string> ordered;
  ordered.reserve(by_offset.size());
  for (const auto& entry : by_offset) ordered.push_back(entry.second);
  return ordered;
}

SpeltShape spell(const Operand& operand, const gdn::Shape& shape, const Sizes& sizes) {
  SpeltShape spelt;
  std::vector<std::string> letters;
  for (Axis axis : shape) {
    if (axis.kind == Axis::kSlots) {
      axis = operand.role == gdn::Role::kSnapshotSlots ? Axis{axis.kind, "M", sizes.snapshots}
                                                       : Axis{axis.kind, "N", sizes.sequences};
    } else if (operand.is_fused() && axis.kind == Axis::kHeads) {
      continue;
    } else if (operand.is_fused() && axis.kind == Axis::kChannels) {
      axis = {axis.kind, "2 Hk K + Hv V", sizes.channels()};
    }
    spelt.extents.push_back(axis.extent);
    letters.emplace_back(axis.letter);
  }
  spelt.letters = "[" + join(letters) + "]";
  return spelt;
}

}  // namespace

const std::vector<std::string>& input_names() {
  static const std::vector<std::string> kNames = names(false);
  return kNames;
}

const std::vector<std::string>& output_names() {
  static const std::vector<std::string> kNames = names(true);
  return kNames;
}

bool is_per_token(const std::string& tensor) {
  const Operand* operand = operand_of(tensor);
  return operand != nullptr && operand->is_per_token();
}

bool is_sum_over_tokens(const std::string& tensor) {
  return tensor == "d_A_log" || tensor == "d_dt_bias";
}

bool is_gradient(const std::string& tensor) {
  const Operand* operand = operand_of(tensor);
  return operand != nullptr && operand->is_gradient();
}

void check_type(const std::string& tensor, gdn_dtype dtype, const std::string& stored_as) {
  const Operand* operand = operand_of(tensor);
  const bool indices = operand != nullptr && operand->elements == gdn::Elements::kIndices;
  if (indices == is_index(dtype)) return;
  throw BadInput(tensor + " has type " + (stored_as.empty() ? dtype_name(dtype) : stored_as) +
                 ", expected " + (indices ? "i32 or i64" : "f64, f32, bf16 or f16"));
}

gdn_view* plain_view(gdn_call& call, const std::string& tensor) {
  const Operand* operand = operand_of(tensor);
  const bool plain = operand != nullptr && !operand->has_slots() && !operand->is_fused();
  return plain ? &operand->view(call) : nullptr;
}

void set_fused(gdn_call& call, const gdnkit::Plan& plan, const std::string& tensor,
               const gdn_view& fused) {
  if (fused.rank == 0) return;
  const Operand* first = operand_of(tensor);
  const auto parts = plan.split_qkv(fused, first->fused_axis());
  for (int qkv = 0; qkv < gdn::kQkvCount; ++qkv) {
    first[qkv * gdn::kFusedStride].view(call) = parts[qkv];
  }
}

std::vector<SpeltShape> allowed_shapes(const Case& c, const std::string& tensor) {
  const Operand& operand = *operand_of(tensor);
  const Sizes sizes = c.sizes();
  const gdnkit::Config config = c.config();
  gdn::Options options{.key_heads = config.key_heads,
                       .value_heads = config.value_heads,
                       .key_dim = config.key_dim,
                       .value_dim = config.value_dim,
                       .state_layout = static_cast<gdn_state_layout>(config.state_layout),
                       .conv_width = static_cast<int>(sizes.conv_width)};
  std::vector<SpeltShape> shapes;
  for (const bool per_channel : {false, true}) {
    // It is g that says which kind of gate a case has.
    options.per_channel_gate = tensor == "g" ? per_channel : config.per_channel_gate != 0;
    for (const int rank : {1, int{GDN_MAX_RANK}}) {
      const gdn::Shape shape(operand.dims, rank, options,
                             {sizes.tokens, sizes.sequences, sizes.snapshots});
      const SpeltShape spelt = spell(operand, shape, sizes);
      if (std::count(shapes.begin(), shapes.end(), spelt) == 0) shapes.push_back(spelt);
    }
  }
  return shapes;
}

}  // namespace harness
