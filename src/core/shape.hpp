// Shapes as gdn.h spells them, and what they come to for a plan and a call.
#pragma once

#include "core/options.hpp"

namespace gdn {

enum class Dim : uint8_t {
  kNone,
  kT,
  kN,
  kBounds,  // N + 1
  kM,
  kS,
  kHk,
  kHv,
  kGroups,  // Hv, or [G, Hv / G]
  kK,
  kV,
  kGateK,      // K with per_channel_gate, else no axis
  kStateRows,  // K and V, in the order of state_layout
  kStateColumns,
  kW,
  kHistory,  // W - 1
};

struct Dims {
  Dim axes[4];
  Dim optional = Dim::kNone;  // a view of rank 1 lacks this one, and is broadcast along it
};

struct Counts {
  int64_t tokens = 0, sequences = 0, snapshots = 0;
};

struct Axis {
  // The axis of a Tensor that it becomes.
  enum Kind {
    kAbsent,
    kTokens,         // T, or [N, L] in a call with a batch axis
    kRows,           // a given number of entries
    kSlots,          // any number of them
    kHeads,          //
    kHeadsOrGroups,  // Hv, or [G, Hv / G]
    kChannels,
    kInner,
  };

  Kind kind;
  const char* letter;
  int64_t extent;
};

inline Axis axis_of(Dim dim, const Options& options, const Counts& counts) {
  const Axis keys = {Axis::kChannels, "K", options.key_dim};
  switch (dim) {
    case Dim::kNone:
      break;
    case Dim::kT:
      return {Axis::kTokens, "T", counts.tokens};
    case Dim::kN:
      return {Axis::kRows, "N", counts.sequences};
    case Dim::kBounds:
      return {Axis::kRows, "N + 1", counts.sequences + 1};
    case Dim::kM:
      return {Axis::kRows, "M", counts.snapshots};
    case Dim::kS:
      return {Axis::kSlots, "S", 0};
    case Dim::kHk:
      return {Axis::kHeads, "Hk", options.key_heads};
    case Dim::kHv:
      return {Axis::kHeads, "Hv", options.value_heads};
    case Dim::kGroups:
      return {Axis::kHeadsOrGroups, "Hv", options.value_heads};
    case Dim::kK:
      return keys;
    case Dim::kV:
      return {Axis::kChannels, "V", options.value_dim};
    case Dim::kGateK:
      if (options.per_channel_gate) return keys;
      break;
    case Dim::kStateRows:
    case Dim::kStateColumns:
      if ((dim == Dim::kStateRows) == (options.state_layout == GDN_STATE_LAYOUT_KV)) return keys;
      return {Axis::kInner, "V", options.value_dim};
    case Dim::kW:
      return {Axis::kInner, "W", options.conv_width};
    case Dim::kHistory:
      return {Axis::kInner, "W - 1", options.conv_width - 1};
  }
  return {Axis::kAbsent, "", 0};
}

// The axes that a view of `rank` is held to.
class Shape {
 public:
  Shape(const Dims& dims, int rank, const Options& options, const Counts& counts) {
    for (const Dim dim : dims.axes) {
      if (dim == Dim::kNone) break;
      axes_[size_] = axis_of(dim, options, counts);
      if (axes_[size_].kind != Axis::kAbsent && (rank != 1 || dim != dims.optional)) ++size_;
    }
  }

  [[nodiscard]] const Axis* begin() const { return axes_; }
  [[nodiscard]] const Axis* end() const { return axes_ + size_; }
  [[nodiscard]] int size() const { return size_; }

 private:
  Axis axes_[4];
  int size_ = 0;
};

}  // namespace gdn
