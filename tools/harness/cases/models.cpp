#include "harness/cases/generator.hpp"
#include "harness/cases/spelling.hpp"

namespace harness {

Recipe Model::shape_recipe() const {
  Recipe recipe;
  recipe.key_heads = key_heads;
  recipe.value_heads = value_heads;
  recipe.key_dim = key_dim;
  recipe.value_dim = value_dim;
  recipe.per_channel_gate = per_channel_gate;
  return recipe;
}

Recipe Model::recurrence_recipe() const {
  Recipe recipe = shape_recipe();
  recipe.options = recurrence;
  return recipe;
}

Recipe Model::layer_recipe() const {
  Recipe recipe = recurrence_recipe();
  recipe.options.insert(layer.begin(), layer.end());
  return recipe;
}

const std::vector<Model>& models() {
  const auto recurrence = [](const char* beta_form) -> Options {
    return {{"qk_l2norm", "true"}, {"gate", "softplus"}, {"beta_form", beta_form}};
  };
  const auto layer = [](const char* activation, const char* eps) -> Options {
    return {{"conv_width", "4"},
            {"gated_norm", "true"},
            {"norm_activation", activation},
            {"norm_eps", eps}};
  };
  static const std::vector<Model> kModels = {
      {"qwen3.5-4b", 16, 32, 128, 128, false, recurrence("sigmoid"), layer("silu", "1e-6")},
      {"qwen3.5-0.8b", 16, 16, 128, 128, false, recurrence("sigmoid"), layer("silu", "1e-6")},
      {"qwen3.5-27b", 16, 48, 128, 128, false, recurrence("sigmoid"), layer("silu", "1e-6")},
      {"qwen3-next", 16, 32, 128, 128, false, recurrence("sigmoid"), layer("silu", "1e-6")},
      {"kimi-linear", 32, 32, 128, 128, true, recurrence("sigmoid"), layer("sigmoid", "1e-5")},
      {"olmo-hybrid", 30, 30, 96, 192, false, recurrence("2sigmoid"), layer("silu", "1e-5")}};
  return kModels;
}

const Model& find_model(const std::string& name) {
  std::vector<std::string> names;
  for (const Model& model : models()) {
    if (model.name == folded(name)) return model;
    names.push_back(model.name);
  }
  throw BadInput("unknown model " + quote(name) + "; expected one of " + join(names));
}

}  // namespace harness
