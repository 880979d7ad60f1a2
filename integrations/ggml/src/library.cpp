#include "library.hpp"

#include "op.hpp"

namespace gdn::ggml {
namespace {

[[noreturn]] void mismatch(const Library& library, const std::string& difference) {
  throw gdnkit::Error(GDN_UNSUPPORTED, std::string("the loaded ggml ") + library.version() +
                                           " does not match the headers that gdnkit was built "
                                           "against: " +
                                           difference + ". Rebuild gdnkit against this ggml");
}

// How many states ggml's op returns when both K and the state's second axis are as given. With
// heads of size 1, and at most one of them, the generations agree enough for none to assert.
int64_t slots_returned(const Library& library, int64_t heads, int64_t state_rows, int64_t slots) {
  constexpr int64_t kTokens = 3;
  const Scratch scratch(library);
  ggml_tensor* x = scratch.tensor(1, heads, kTokens, 1);
  ggml_tensor* state = scratch.tensor(heads, state_rows, 1, 1);
  return library.gated_delta_net(scratch.context(), x, x, x, x, x, state, slots)->ne[1] - kTokens;
}

}  // namespace

Scratch::Scratch(const Library& library)
    : library_(library), context_(library.init({size_t{1} << 18, nullptr, false})) {}

void check_tensor_layout(const Library& library) {
  const Scratch scratch(library);
  const ggml_tensor* t = scratch.tensor(2, 3, 5, 7);
  // The name comes after every field that we read.
  if (library.get_name(t) != static_cast<const char*>(t->name) || t->ne[3] != 7 ||
      t->nb[1] != 2 * sizeof(float)) {
    mismatch(library, "its struct ggml_tensor has another layout");
  }
}

void check_generation(const Library& library) {
  constexpr int64_t kSlots = 2;
  const int64_t slots = slots_returned(library, 1, 1, kSlots);
  if (slots == (GDN_GGML_TAKES_K ? kSlots : 1)) return;
  if (slots == kSlots) mismatch(library, "its ggml_gated_delta_net takes K as an argument");
  if (slots == 1) mismatch(library, "its ggml_gated_delta_net takes K from the state's shape");
  throw gdnkit::Error(
      GDN_UNSUPPORTED,
      std::string("ggml_gated_delta_net of the loaded ggml ") + library.version() +
          " packs its result unlike upstream's; for lucebox use gdn_ggml_per_token");
}

bool has_snapshots(const Library& library) {
  return GDN_GGML_TAKES_K || slots_returned(library, 0, 2, 1) == 2;
}

}  // namespace gdn::ggml
