#include "library.hpp"

#include <gdnkit/gdn.hpp>

namespace gdn::ggml {
namespace {

// How many states ggml's op returns when both K and the state's second axis are as given. With
// heads of size 1, and at most one of them, the generations agree enough for none to assert.
int64_t slots_returned(const Library& library, int64_t heads, int64_t state_rows, int64_t slots) {
  constexpr int64_t kTokens = 3;
  const Scratch scratch(library);
  ggml_tensor* x = scratch.tensor(1, heads, kTokens, 1).get();
  ggml_tensor* state = scratch.tensor(heads, state_rows, 1, 1).get();
  const Tensor result = library.gated_delta_net(scratch.context(), x, x, x, x, x, state, slots);
  return result.ne()[1] - kTokens;
}

}  // namespace

gdn_ggml_form native_form(const Library& library) {
  constexpr int64_t kSlots = 2;
  const int64_t slots = slots_returned(library, 1, 1, kSlots);
  if (slots == kSlots) return GDN_GGML_NEWEST_FIRST;
  if (slots == 1) return GDN_GGML_OLDEST_FIRST;
  throw gdnkit::Error(
      GDN_UNSUPPORTED,
      std::string("ggml_gated_delta_net of the loaded ggml ") + library.version() +
          " packs its result unlike upstream's; for lucebox use gdn_ggml_per_token");
}

std::string how_it_takes_k(gdn_ggml_form form) {
  return std::string("its ggml_gated_delta_net takes K ") +
         (form == GDN_GGML_NEWEST_FIRST ? "as an argument" : "from the state's shape");
}

bool has_snapshots(const Library& library, gdn_ggml_form form) {
  return form == GDN_GGML_NEWEST_FIRST || slots_returned(library, 0, 2, 1) == 2;
}

}  // namespace gdn::ggml
