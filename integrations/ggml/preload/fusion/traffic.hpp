// Recognises how a layer reads and writes one of llama.cpp's caches.
#pragma once

#include "fusion/layer.hpp"
#include "fusion/subgraph.hpp"

namespace gdn::ggml {

// Columns that a layer carries from one batch to the next: the op's state, or a convolution's
// history.
struct Carried {
  Tensor incoming;
  int64_t size;  // for each sequence

  // The new values are in this node's result, in `order`: those of the last token at
  // `newest_offset`, and those of each token before it `age_step` further, up to `ages` of them.
  Tensor holder;
  Order order;
  int64_t newest_offset, age_step, ages;

  int64_t column = 0;  // where they lie in a row of the cache, once found
};

struct Traffic {
  Tensor cache, indices;  // null if the layer starts from zeros and keeps nothing
  Rows rows;
};

// Absorbs every node that touches the cache from which `parts` come, or throws.
Traffic match_traffic(Subgraph& subgraph, std::span<Carried> parts, const Batch& batch);

}  // namespace gdn::ggml
