// A checked gdn_config, with its defaults resolved.
#pragma once

#include "core/tensor.hpp"

namespace gdn {

// One of the three inputs that pass through the convolution.
enum Qkv : int { kQuery, kKey, kValue };
constexpr int kQkvCount = 3;

struct Options {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  gdn_precision precision = GDN_PRECISION_PRECISE;
  gdn_head_map head_map = GDN_HEAD_MAP_GROUPED;
  gdn_state_layout state_layout = GDN_STATE_LAYOUT_KV;
  gdn_gate gate = GDN_GATE_LOG;
  gdn_beta_form beta_form = GDN_BETA_FORM_GIVEN;
  bool per_channel_gate = false;
  bool qk_l2norm = false;
  bool gated_norm = false;
  int conv_width = 0;
  gdn_activation conv_activation = GDN_ACTIVATION_SILU;
  gdn_activation norm_activation = GDN_ACTIVATION_SILU;
  double scale = 1;
  double l2norm_eps = 0;
  double l2norm_floor = 0;
  double gate_bound = 0;
  double norm_eps = 0;

  // The square of what qk_l2norm divides by. NaN stays NaN.
  [[nodiscard]] GDN_HOST_DEVICE float squared_length(float squares) const {
    const auto least = static_cast<float>(l2norm_floor);
    squares += static_cast<float>(l2norm_eps);
    return squares < least * least ? least * least : squares;
  }

  // What multiplies the sigmoid of a raw beta.
  [[nodiscard]] GDN_HOST_DEVICE float beta_range() const {
    return beta_form == GDN_BETA_FORM_2SIGMOID ? 2.0F : 1.0F;
  }

  // A group is the value heads that read one key head.
  [[nodiscard]] GDN_HOST_DEVICE int group_size() const { return value_heads / key_heads; }

  [[nodiscard]] GDN_HOST_DEVICE int key_head_of(int value_head) const {
    return head_map == GDN_HEAD_MAP_TILED ? value_head % key_heads : value_head / group_size();
  }

  [[nodiscard]] GDN_HOST_DEVICE int value_head_of(int key_head, int member) const {
    return head_map == GDN_HEAD_MAP_TILED ? member * key_heads + key_head
                                          : key_head * group_size() + member;
  }

  [[nodiscard]] GDN_HOST_DEVICE int gate_dim() const { return per_channel_gate ? key_dim : 1; }

  [[nodiscard]] GDN_HOST_DEVICE int heads(Qkv qkv) const {
    return qkv == kValue ? value_heads : key_heads;
  }

  [[nodiscard]] GDN_HOST_DEVICE int dim(Qkv qkv) const {
    return qkv == kValue ? value_dim : key_dim;
  }
};

}  // namespace gdn
