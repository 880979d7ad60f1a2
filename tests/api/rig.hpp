// A call that owns its buffers, for tests that go through nothing but the public API.
#pragma once

#include <gdnkit/gdn.hpp>
#include <optional>
#include <string>
#include <vector>

namespace api_test {

using Shape = std::vector<int64_t>;
using Floats = std::vector<float>;
using Bytes = std::vector<unsigned char>;
using Operation = gdn_status (*)(const gdn_plan*, const gdn_call*, const gdn_context*);

// gdn_backward refuses much that these take.
inline constexpr Operation kOperations[] = {gdn_run,      gdn_verify,    gdn_commit,
                                            gdn_convolve, gdn_normalize, gdn_copy_states};

struct NamedView {
  std::string name;
  gdn_view* view;
};

class Rig {
 public:
  Rig(int key_heads, int value_heads, int key_dim, int value_dim);

  // Dense views of new buffers, which have not a byte to spare.
  gdn_view zeros(const Shape& shape, gdn_dtype dtype = GDN_F32);
  gdn_view floats(const Shape& shape, const Floats& values);
  gdn_view random(const Shape& shape, float low = -0.5F, float high = 0.5F);
  gdn_view indices(const std::vector<int64_t>& values);

  // Each sets views of the call, and the options that they need.
  Rig& with_sequences(const std::vector<int64_t>& lengths);
  Rig& with_pool(int64_t slots);                              // sequence n works in place in slot n
  Rig& with_compact_pool(gdn_storage storage, int deferred);  // zeros, in the pool's place
  Rig& with_snapshots(const std::vector<int64_t>& positions);  // in the pool's last slots
  Rig& with_trees();                                           // binary, and accepted whole
  Rig& with_layer(int conv_width);
  Rig& with_gradients();  // all of them, and a gate that has parameters

  // Makes the plan, and a workspace and a journal of just the size that the call needs.
  Rig& prepare() { return prepare(workspace_); }
  // The same with the workspace at the end of `arena`, which grows if it has to.
  Rig& prepare(Bytes& arena);

  [[nodiscard]] gdn_status perform(Operation operation) const {
    return operation(plan->get(), &call, &context);
  }

  std::vector<NamedView> views();

  // All memory but the workspace.
  [[nodiscard]] const std::vector<Bytes>& memory() const { return buffers_; }

  gdnkit::Config config;
  gdnkit::Call call;
  gdnkit::Context context;
  std::optional<gdnkit::Plan> plan;

  Rig(Rig&&) = default;  // a copy's views would point into the original

 private:
  std::vector<int64_t> lengths_;
  std::vector<Bytes> buffers_;
  Bytes workspace_;
  uint32_t seed_ = 1;
};

// Sequences of 3, 0 and 4 tokens on 2 / 4 heads of 8 x 6, in a pool of 8 slots. Not yet prepared.
Rig plain_rig();

// The same with every view of a call, so that it serves all of kOperations.
Rig full_rig();

// The elements of a dense view.
Floats floats_of(const gdn_view& view);

template <class Element>
Element* elements_of(const gdn_view& view) {
  return static_cast<Element*>(view.data);
}

// The CPU kernels that this machine can run.
std::vector<const char*> cpu_kernel_names();
// With precision=fast, if the kernel serves no other.
void force(gdnkit::Config& config, const char* kernel);

}  // namespace api_test
