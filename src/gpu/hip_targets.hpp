// Which of a build's AMD targets the runtime loads on a GPU, and what that code can do.
// A name is a processor with any features after it, as in "gfx90a:sramecc+:xnack-".
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace gdn::gpu::hip {

// Removes the text up to the first separator, and returns it.
constexpr std::string_view take_item(std::string_view& list, char separator) {
  const std::string_view item = list.substr(0, list.find(separator));
  list.remove_prefix(std::min(item.size() + 1, list.size()));
  return item;
}

constexpr bool contains_item(std::string_view list, char separator, std::string_view item) {
  while (!list.empty()) {
    if (take_item(list, separator) == item) return true;
  }
  return false;
}

// The generic target whose code runs on a processor, or "". The digits do not tell: gfx90a has
// none, and gfx1170 is not in gfx11-generic.
constexpr std::string_view generic_target_of(std::string_view processor) {
  struct Family {
    std::string_view generic, members;
  };
  constexpr std::array<Family, 8> kFamilies = {{
      {"gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"},
      {"gfx9-4-generic", "gfx942 gfx950"},
      {"gfx10-1-generic", "gfx1010 gfx1011 gfx1012 gfx1013"},
      {"gfx10-3-generic", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"},
      {"gfx11-generic", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1154"},
      {"gfx11-7-generic", "gfx1170 gfx1171 gfx1172"},
      {"gfx12-generic", "gfx1200 gfx1201"},
      {"gfx12-5-generic", "gfx1250 gfx1251"},
  }};
  for (const Family& family : kFamilies) {
    if (contains_item(family.members, ' ', processor)) return family.generic;
  }
  return {};
}

constexpr bool has_features(std::string_view offered, std::string_view needed) {
  while (!needed.empty()) {
    if (!contains_item(offered, ':', take_item(needed, ':'))) return false;
  }
  return true;
}

// Among the comma-separated `targets`, the processor whose code the GPU gets: its own before a
// generic one. "" if there is none.
constexpr std::string_view target_for(std::string_view gpu, std::string_view targets) {
  const std::string_view processor = take_item(gpu, ':');
  std::string_view generic;
  while (!targets.empty()) {
    std::string_view features = take_item(targets, ',');
    const std::string_view target = take_item(features, ':');
    if (!has_features(gpu, features)) continue;
    if (target == processor) return target;
    if (target == generic_target_of(processor)) generic = target;
  }
  return generic;
}

// The targets for which platform/hip.hpp has a matrix instruction.
constexpr bool has_matrix_units(std::string_view target) {
  return target.starts_with("gfx11") ||
         contains_item("gfx90a gfx942 gfx950 gfx9-4-generic gfx1200 gfx1201 gfx12-generic", ' ',
                       target);
}

}  // namespace gdn::gpu::hip
