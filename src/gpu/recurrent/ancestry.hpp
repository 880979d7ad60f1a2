// A draft tree in shared memory, and the path from its root to one token.
#pragma once

#include "gpu/platform/platform.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// Tokens are counted from the sequence's start. The whole block calls `load` and `trace`.
class alignas(16) Ancestry {
 public:
  template <class ParentOf>
  GDN_DEVICE void load(const Block& block, int tokens, ParentOf parent_of) {
    for (int token = block.thread; token < tokens; token += block.threads) {
      parents_[token] = static_cast<int16_t>(parent_of(token));
    }
  }

  // Finds the path that ends at `last`, and returns its number of tokens. It starts after the
  // nearest ancestor for which `starts_after` holds, or else at a root.
  template <class StartsAfter>
  GDN_DEVICE int trace(const Block& block, int last, StartsAfter starts_after) {
    barrier();  // the parents are in, and nobody follows the previous path any more
    if (block.thread == 0) {
      int depth = 0;
      int token = last;
      for (; token >= 0 && (token == last || !starts_after(token)); token = parents_[token]) {
        upward_[depth++] = static_cast<int16_t>(token);
      }
      depth_ = depth;
      before_path_ = token;
    }
    barrier();
    return depth_;
  }

  [[nodiscard]] GDN_DEVICE int on_path(int step) const { return upward_[depth_ - 1 - step]; }
  [[nodiscard]] GDN_DEVICE int before_path() const { return before_path_; }

 private:
  int16_t parents_[GDN_MAX_DRAFTS];
  int16_t upward_[GDN_MAX_DRAFTS];
  int depth_, before_path_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
