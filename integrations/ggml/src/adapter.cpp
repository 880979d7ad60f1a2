// The functions of gdn_ggml.h.
#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <new>
#include <type_traits>

#include "launcher.hpp"
#include "node.hpp"

namespace gdn::ggml {
namespace {

static_assert(std::is_same_v<decltype(&ggml_gated_delta_net), NativeOp> == (GDN_GGML_TAKES_K != 0),
              "ggml.h has changed since CMake read it");

thread_local char last_error[512];

template <class Body>
gdn_status guarded(Body body) noexcept {
  try {
    body();
    return GDN_OK;
  } catch (const gdnkit::Error& error) {
    std::snprintf(last_error, sizeof last_error, "%s", error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    std::snprintf(last_error, sizeof last_error, "out of memory");
    return GDN_OUT_OF_MEMORY;
  }
}

[[noreturn]] void mismatch(const std::string& difference) {
  throw gdnkit::Error(GDN_UNSUPPORTED, std::string("the loaded ggml ") + ggml_version() +
                                           " does not match the headers that gdnkit was built "
                                           "against: " +
                                           difference + ". Rebuild gdnkit against this ggml");
}

// ggml's headers carry no version, and llama.cpp changes between ggml's releases, so these two try
// the library out.
void check_tensor_layout(const Library& library) {
  const Scratch scratch(library);
  const ggml_tensor* t = scratch.tensor(2, 3, 5, 7).get();
  // The name comes after every field that we read.
  if (ggml_get_name(t) != static_cast<const char*>(t->name) || t->ne[3] != 7 ||
      t->nb[1] != 2 * sizeof(float)) {
    mismatch("its struct ggml_tensor has another layout");
  }
}

void check_generation(const Library& library) {
  const gdn_ggml_form form = native_form(library);
  if (form != GDN_GGML_NATIVE_FORM) mismatch(how_it_takes_k(form));
}

// lucebox's ggml has an op of its own, which matters only to those who would replace upstream's.
const Library& checked_library(int32_t form) {
  static const Library library = {
      ggml_version,
      [](InitParams params) {
        return ggml_init({params.bytes, params.memory, params.no_alloc});
      },
      ggml_free,
      [](ggml_context* context, int32_t type, auto... ne) {
        return ggml_new_tensor_4d(context, static_cast<ggml_type>(type), ne...);
      },
      [](ggml_context* context, int32_t type, auto... rest) {
        return ggml_custom_4d(context, static_cast<ggml_type>(type), rest...);
      },
      reinterpret_cast<NativeOp>(reinterpret_cast<void (*)()>(ggml_gated_delta_net))};
  // A static whose initializer throws is tried again, so every call on a bad library fails.
  [[maybe_unused]] static const bool layout = (check_tensor_layout(library), true);
  if (form != GDN_GGML_PER_TOKEN) {
    [[maybe_unused]] static const bool generation = (check_generation(library), true);
  }
  return library;
}

void compute(ggml_tensor* node, int share, int shares, void* recipe) {
  const auto body = [&] { compute_share(node, *static_cast<Recipe*>(recipe), share, shares); };
  if (guarded(body) != GDN_OK) GGML_ABORT("gdnkit: %s", last_error);
}

ggml_tensor* add(ggml_context* context, const Sources& sources, gdn_ggml_form form, int64_t slots) {
  ggml_tensor* node = nullptr;
  guarded([&] {
    node = add_node(checked_library(form), context, sources, form, slots, {}, compute).get();
  });
  return node;
}

}  // namespace

const Layout& tensor_layout() {
  static constexpr Layout kLayout{.type = offsetof(ggml_tensor, type),
                                  .ne = offsetof(ggml_tensor, ne),
                                  .nb = offsetof(ggml_tensor, nb),
                                  .sources = offsetof(ggml_tensor, src),
                                  .source_count = GGML_MAX_SRC,
                                  .data = offsetof(ggml_tensor, data)};
  return kLayout;
}

}  // namespace gdn::ggml

using gdn::ggml::add;

const char* gdn_ggml_last_error() { return gdn::ggml::last_error; }

ggml_tensor* gdn_ggml_newest_first(ggml_context* ctx, ggml_tensor* q, ggml_tensor* k,
                                   ggml_tensor* v, ggml_tensor* g, ggml_tensor* beta,
                                   ggml_tensor* state, int64_t K) {
  return add(ctx, {q, k, v, g, beta, state}, GDN_GGML_NEWEST_FIRST, K);
}

ggml_tensor* gdn_ggml_oldest_first(ggml_context* ctx, ggml_tensor* q, ggml_tensor* k,
                                   ggml_tensor* v, ggml_tensor* g, ggml_tensor* beta,
                                   ggml_tensor* state) {
  return add(ctx, {q, k, v, g, beta, state}, GDN_GGML_OLDEST_FIRST, 0);
}

ggml_tensor* gdn_ggml_per_token(ggml_context* ctx, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v,
                                ggml_tensor* g, ggml_tensor* beta, ggml_tensor* state,
                                ggml_tensor* parent_ids, ggml_tensor* token_states) {
  return add(ctx, {q, k, v, g, beta, state, parent_ids, token_states}, GDN_GGML_PER_TOKEN, 0);
}

void gdn_ggml_launch_init(gdn_ggml_launch* launch, size_t size) {
  gdn_ggml_launch defaults{};
  defaults.struct_size = size;
  defaults.form = GDN_GGML_NATIVE_FORM;
  defaults.device = GDN_DEVICE_CUDA;
  if (launch != nullptr) std::memcpy(launch, &defaults, std::min(size, sizeof defaults));
}

gdn_status gdn_ggml_launch_op(const ggml_tensor* op, const gdn_ggml_launch* launch) {
  return gdn::ggml::guarded([&] {
    if (op == nullptr || launch == nullptr) gdn::ggml::refuse("op or launch is NULL");
    gdn::ggml::checked_library(launch->form);
    gdn::ggml::launch_op(*op, *launch);
  });
}
