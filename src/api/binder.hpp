// Checks a view against the shape that its place in the call asks for, and makes a Tensor of it.
#pragma once

#include <initializer_list>

#include "api/overlap.hpp"
#include "api/view.hpp"

namespace gdn {

struct Axis {
  enum Kind {
    kTokens,         // T, or [N, L] in a call with a batch axis
    kRows,           // a given number of entries
    kSlots,          // any number of them
    kHeads,          //
    kHeadsOrGroups,  // Hv, or [G, Hv / G]
    kChannels,
    kInner,
  };

  Kind kind;
  const char* letter;  // as in gdn.h
  int64_t extent = 0;
};

using Shape = std::initializer_list<Axis>;

// How the call lays out its T axes.
struct TokenAxes {
  bool batched = false;
  int64_t sequences = 1;  // 1 without a batch axis
  int64_t length = 0;

  [[nodiscard]] int64_t tokens() const { return sequences * length; }
};

// An absent view is accepted, and leaves the tensor absent.
class Binder {
 public:
  Binder(TokenAxes token_axes, Footprints& footprints)
      : token_axes_(token_axes), footprints_(footprints) {}

  [[nodiscard]] bool input(const char* name, const gdn_view& view, Shape shape, Tensor& tensor) {
    return !is_present(view) || bind(name, view, shape, Use::kInput, tensor);
  }

  [[nodiscard]] bool indices(const char* name, const gdn_view& view, Axis axis, Tensor& tensor) {
    return !is_present(view) || bind(name, view, {axis}, Use::kIndices, tensor);
  }

  [[nodiscard]] bool output(const char* name, const gdn_view& view, Shape shape, Tensor& tensor) {
    return !is_present(view) || bind(name, view, shape, Use::kOutput, tensor);
  }

 private:
  enum class Use { kInput, kIndices, kOutput };

  bool bind(const char* name, const gdn_view& view, Shape shape, Use use, Tensor& tensor);
  bool map_axes(const gdn_view& view, Shape shape, Tensor& tensor) const;
  bool map_tokens(const int64_t* extent, const int64_t* stride, Tensor& tensor) const;
  [[nodiscard]] bool refuse_shape(const char* name, const gdn_view& view, Shape shape) const;

  TokenAxes token_axes_;
  Footprints& footprints_;
};

}  // namespace gdn
