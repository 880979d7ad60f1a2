#include "recipe.hpp"

#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

namespace gdn::ggml {

gdnkit::Config config_for(const Shape& shape, const Target& target) {
  gdnkit::Config config;
  config.key_heads = static_cast<int32_t>(shape.key_heads);
  config.value_heads = static_cast<int32_t>(shape.value_heads);
  config.key_dim = config.value_dim = static_cast<int32_t>(shape.dim);
  config.per_channel_gate = shape.per_channel_gate ? 1 : 0;
  config.head_map = GDN_HEAD_MAP_TILED;
  config.state_layout = GDN_STATE_LAYOUT_VK;
  config.device = target.device;
  config.precision = target.precision;
  config.kernel = target.kernel;
  return config;
}

const Recipe& recipe_for(const Shape& shape, gdn_ggml_form form, const Target& target) {
  using Key = std::pair<std::array<int64_t, 8>, std::string>;
  static std::mutex mutex;
  // Never destroyed, since workers may still be computing as the process exits.
  static auto& recipes = *new std::map<Key, Recipe>;

  const char* kernel = target.kernel != nullptr ? target.kernel : std::getenv("GDNKIT_KERNEL");
  const Key key{{shape.dim, shape.key_heads, shape.value_heads, shape.per_channel_gate, form,
                 target.device, target.device_index, target.precision},
                kernel != nullptr ? kernel : ""};
  const std::lock_guard lock(mutex);
  auto found = recipes.find(key);
  if (found == recipes.end()) {
    found = recipes.emplace(key, Recipe{gdnkit::Plan(config_for(shape, target)), form}).first;
  }
  return found->second;
}

}  // namespace gdn::ggml
