// Checks a view against the shape that its place in the call asks for, and makes a Tensor of it.
#pragma once

#include "api/overlap.hpp"
#include "api/view.hpp"

namespace gdn {

// How the call lays out its T axes.
struct TokenAxes {
  bool batched = false;
  int64_t sequences = 1;  // 1 without a batch axis
  int64_t length = 0;

  [[nodiscard]] int64_t tokens() const { return sequences * length; }
};

class Binder {
 public:
  Binder(TokenAxes token_axes, Problem& problem, Footprints& footprints)
      : token_axes_(token_axes), problem_(problem), footprints_(footprints) {}

  // `view` is present.
  [[nodiscard]] bool bind(const Operand& operand, const gdn_view& view);

 private:
  bool map_axes(const gdn_view& view, const Shape& shape, Tensor& tensor) const;
  bool map_tokens(const int64_t* extent, const int64_t* stride, Tensor& tensor) const;
  [[nodiscard]] bool refuse_shape(const char* name, const gdn_view& view, const Shape& shape) const;

  TokenAxes token_axes_;
  Problem& problem_;
  Footprints& footprints_;
};

}  // namespace gdn
