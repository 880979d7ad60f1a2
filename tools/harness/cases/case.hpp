// One call in host memory, under the names of docs/case-files.md.
//
//   inputs   q k v g beta A_log dt_bias cu_seqlens initial_state parent_ids snapshot_at
//            last_accepted conv_weight conv_bias initial_history z norm_weight d_o d_final_state
//   outputs  o final_state snapshots final_history history_snapshots, and with either of those two
//            gradients d_q d_k d_v d_g d_beta d_initial_state d_A_log d_dt_bias
//
// The convolution's tensors are fused over the C = 2 Hk K + Hv V channels of q|k|v: conv_weight is
// [C, W], conv_bias [C], and the histories [N or M, C, W - 1].
#pragma once

#include <gdnkit/gdn.hpp>

#include <optional>

#include "harness/bad_input.hpp"
#include "harness/cases/tensor.hpp"

namespace harness {

// Names and values as gdn_config_set takes them.
using Options = std::map<std::string, std::string>;

struct Sizes {
  int64_t tokens = 0, sequences = 0, snapshots = 0;
  int64_t key_heads = 0, value_heads = 0, key_dim = 0, value_dim = 0;
  int64_t conv_width = 0;

  [[nodiscard]] int64_t channels() const {
    return 2 * key_heads * key_dim + value_heads * value_dim;
  }
};

struct Case {
  Options options;
  Tensors inputs;
  Tensors expected;  // the answers it carries, by the outputs' names
  std::string about;
  std::optional<double> tolerance;

  [[nodiscard]] bool has(const std::string& input) const { return inputs.count(input) != 0; }
  [[nodiscard]] bool has_gradients() const { return has("d_o") || has("d_final_state"); }
  [[nodiscard]] const Tensor& operator[](const std::string& input) const;

  // Sets an option as a person writes it ("True" for "true"). Throws BadInput for an unknown name,
  // suggesting the nearest, and for a bad value.
  void set_option(const std::string& name, const std::string& value);
  // Changes an input's type, if the case has that input.
  void convert(const std::string& input, gdn_dtype dtype);

  // Throws BadInput unless names, types, shapes, index values and options all fit together.
  void validate() const;

  // The rest presume a valid case.
  [[nodiscard]] Sizes sizes() const;
  [[nodiscard]] Indices offsets() const;  // cu_seqlens, whether or not the case has it
  [[nodiscard]] Indices lengths() const;
  // The sizes, per_channel_gate, conv_width and gated_norm follow from the tensors.
  [[nodiscard]] gdnkit::Config config() const;
  [[nodiscard]] std::map<std::string, Shape> output_shapes() const;
};

const std::vector<std::string>& option_names();

}  // namespace harness
