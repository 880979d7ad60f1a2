// The table of operands: every view of a gdn_call, with its shape, type and role, and the
// operations that use it. The checks of a call follow it, and so do the bindings of Python and of
// case files.
#pragma once

#include <string_view>

#include "core/problem.hpp"
#include "core/shape.hpp"

namespace gdn {

// States are numbers, or the bytes of compact slots.
enum class Elements : uint8_t { kNumbers, kIndices, kStates };

// The first three are buffers of slots, in the order of SlotRole.
enum class Role : uint8_t { kReadSlots, kWrittenSlots, kSnapshotSlots, kInput, kOutput };

struct Operand {
  const char* name;  // in gdn_call
  // That of the tensor which holds it for q, k and v together, if there is one; else the same.
  const char* fused_name;
  size_t view_offset, tensor_offset;
  Dims dims;
  Elements elements;
  Role role;
  OperationSet used_by;  // the others ignore it
  OperationSet needed_by = 0;
  uint32_t features = 0;  // without all of them it is refused, and no longer needed

  [[nodiscard]] constexpr bool is_written() const {
    return role == Role::kOutput || role == Role::kWrittenSlots || role == Role::kSnapshotSlots;
  }
  [[nodiscard]] constexpr bool has_slots() const { return dims.axes[0] == Dim::kS; }
  [[nodiscard]] constexpr bool is_per_token() const { return dims.axes[0] == Dim::kT; }
  [[nodiscard]] constexpr bool is_fused() const { return (features & kConvolution) != 0; }
  [[nodiscard]] constexpr bool is_gradient() const { return used_by == kBackward; }
  // Where a fused tensor has its channels.
  [[nodiscard]] constexpr int fused_axis() const { return has_slots() || is_per_token() ? 1 : 0; }

  [[nodiscard]] const gdn_view& view(const gdn_call& call) const {
    return *reinterpret_cast<const gdn_view*>(reinterpret_cast<const char*>(&call) + view_offset);
  }
  [[nodiscard]] gdn_view& view(gdn_call& call) const {
    return *reinterpret_cast<gdn_view*>(reinterpret_cast<char*>(&call) + view_offset);
  }
  [[nodiscard]] const Tensor& tensor(const Problem& problem) const {
    return *reinterpret_cast<const Tensor*>(reinterpret_cast<const char*>(&problem) +
                                            tensor_offset);
  }
  [[nodiscard]] Tensor& tensor(Problem& problem) const {
    return *reinterpret_cast<Tensor*>(reinterpret_cast<char*>(&problem) + tensor_offset);
  }
};

namespace operand_table {

using enum Dim;
using enum Elements;
using enum Role;

constexpr OperationSet kRecurring = kRun | kVerify;
constexpr OperationSet kSequential = kRun | kVerify | kConvolve;
constexpr OperationSet kNormed = kRun | kVerify | kNormalize;
constexpr OperationSet kMoving = kCommit | kCopyStates;
constexpr OperationSet kGated = kRecurring | kBackward;
constexpr OperationSet kReading = kSequential | kBackward;
constexpr Dims kState = {{kS, kHv, kStateRows, kStateColumns}};
constexpr Dims kStateGradient = {{kN, kHv, kStateRows, kStateColumns}};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"  // none of Problem's bases is virtual
// clang-format off
#define GDN_FIELD(field) #field, #field, offsetof(gdn_call, field), offsetof(Problem, field)
// NOLINTBEGIN(bugprone-macro-parentheses): offsetof takes none
#define GDN_CONV_FIELD(views, qkv, field, fused) \
  #views "." #field, fused, offsetof(gdn_call, views.field), offsetof(Problem, conv[qkv].field)
// NOLINTEND(bugprone-macro-parentheses)

#define GDN_CONV_ROWS(views, qkv, H, TokenH, D)                                                    \
  {GDN_CONV_FIELD(views, qkv, weight, "conv_weight"), {{H, D, kW}},                                \
   kNumbers, kInput, kSequential, kSequential, kConvolution},                                      \
  {GDN_CONV_FIELD(views, qkv, bias, "conv_bias"), {{H, D}},                                        \
   kNumbers, kInput, kSequential, 0, kConvolution},                                                \
  {GDN_CONV_FIELD(views, qkv, output, "conv_out"), {{kT, TokenH, D}},                              \
   kNumbers, kOutput, kConvolve, kConvolve, kConvolution},                                         \
  {GDN_CONV_FIELD(views, qkv, snapshots, "history_snapshots"), {{kS, H, D, kHistory}},             \
   kNumbers, kSnapshotSlots, kSequential, 0, kConvolution | kSnapshots},                           \
  {GDN_CONV_FIELD(views, qkv, history_out, "history_out"), {{kS, H, D, kHistory}},                 \
   kNumbers, kWrittenSlots, kRun | kCommit | kConvolve, 0, kConvolution},                          \
  {GDN_CONV_FIELD(views, qkv, history_in, "history_in"), {{kS, H, D, kHistory}},                   \
   kNumbers, kReadSlots, kSequential | kCommit, 0, kConvolution}

// Buffers that can form a pool follow each other, by falling role. Fused parts come as q, k, v.
inline constexpr Operand kOperands[] = {
  // name                     shape                        type      role     used by, needed by, features
  {GDN_FIELD(q),              {{kT, kHk, kK}},             kNumbers, kInput,  kReading, kReading},
  {GDN_FIELD(k),              {{kT, kHk, kK}},             kNumbers, kInput,  kReading, kReading},
  {GDN_FIELD(v),              {{kT, kGroups, kV}},         kNumbers, kInput,  kReading | kNormalize,
                                                                              kReading | kNormalize},
  {GDN_FIELD(cu_seqlens),     {{kBounds}},                 kIndices, kInput,  kReading},
  {GDN_FIELD(parent_ids),     {{kT}},                      kIndices, kInput,  kSequential},
  {GDN_FIELD(snapshot_at),    {{kM}},                      kIndices, kInput,  kSequential},
  {GDN_FIELD(last_accepted),  {{kN}},                      kIndices, kInput,  kCommit, kCommit},
  {GDN_FIELD(beta),           {{kT, kGroups}},             kNumbers, kInput,  kGated, kGated},
  {GDN_FIELD(g),              {{kT, kGroups, kGateK}},     kNumbers, kInput,  kGated},
  {GDN_FIELD(A_log),          {{kHv}},                     kNumbers, kInput,  kGated, kGated, kRawGate},
  {GDN_FIELD(dt_bias),        {{kHv, kGateK}, kGateK},     kNumbers, kInput,  kGated, 0, kRawGate},
  {GDN_FIELD(o),              {{kT, kGroups, kV}},         kNumbers, kOutput, kNormed, kNormalize},
  {GDN_FIELD(read_slots),     {{kN}},                      kIndices, kInput,  kReading | kMoving},
  {GDN_FIELD(write_slots),    {{kN}},                      kIndices, kInput,  kRun | kConvolve | kMoving},
  {GDN_FIELD(snapshots),      kState,                kStates,  kSnapshotSlots, kRecurring, 0, kSnapshots},
  {GDN_FIELD(state_out),      kState,                kStates,  kWrittenSlots,  kRun | kMoving, kCopyStates},
  {GDN_FIELD(state_in),       kState,                kStates,  kReadSlots,     kGated | kMoving},
  {GDN_FIELD(snapshot_slots), {{kM}},                      kIndices, kInput,  kSequential, 0, kSnapshots},
  GDN_CONV_ROWS(q_conv, kQuery, kHk, kHk, kK),
  GDN_CONV_ROWS(k_conv, kKey, kHk, kHk, kK),
  GDN_CONV_ROWS(v_conv, kValue, kHv, kGroups, kV),
  {GDN_FIELD(z),              {{kT, kGroups, kV}},         kNumbers, kInput,  kNormed, kNormed, kGatedNorm},
  {GDN_FIELD(norm_weight),    {{kHv, kV}, kHv},            kNumbers, kInput,  kNormed, kNormed, kGatedNorm},
  {GDN_FIELD(d_o),            {{kT, kGroups, kV}},         kNumbers, kInput,  kBackward},
  {GDN_FIELD(d_state_out),    kStateGradient,              kNumbers, kInput,  kBackward},
  {GDN_FIELD(d_q),            {{kT, kHk, kK}},             kNumbers, kOutput, kBackward},
  {GDN_FIELD(d_k),            {{kT, kHk, kK}},             kNumbers, kOutput, kBackward},
  {GDN_FIELD(d_v),            {{kT, kGroups, kV}},         kNumbers, kOutput, kBackward},
  {GDN_FIELD(d_g),            {{kT, kGroups, kGateK}},     kNumbers, kOutput, kBackward},
  {GDN_FIELD(d_beta),         {{kT, kGroups}},             kNumbers, kOutput, kBackward},
  {GDN_FIELD(d_state_in),     kStateGradient,              kNumbers, kOutput, kBackward},
  {GDN_FIELD(d_A_log),        {{kHv}},                     kNumbers, kOutput, kBackward, 0, kRawGate},
  {GDN_FIELD(d_dt_bias),      {{kHv, kGateK}, kGateK},     kNumbers, kOutput, kBackward, 0, kRawGate},
};
// clang-format on
#pragma GCC diagnostic pop

#undef GDN_CONV_ROWS
#undef GDN_CONV_FIELD
#undef GDN_FIELD

}  // namespace operand_table

using operand_table::kOperands;

// The first operand with this fused name, or null.
constexpr const Operand* find_operand(std::string_view fused_name) {
  for (const Operand& operand : kOperands) {
    if (operand.fused_name == fused_name) return &operand;
  }
  return nullptr;
}

// Rows of the table from one part of a fused tensor to the next.
constexpr int kFusedStride = 6;
static_assert(std::string_view(find_operand("conv_bias")[kFusedStride].name) == "k_conv.bias");

}  // namespace gdn
