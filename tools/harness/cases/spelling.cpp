#include "harness/cases/spelling.hpp"

#include <algorithm>
#include <cctype>

namespace harness {
namespace {

constexpr std::size_t kLongestName = 48;

}  // namespace

std::string letters_of(const std::string& name) {
  std::string letters = folded(name.substr(0, kLongestName));
  std::erase_if(letters, [](char c) { return c == '_' || c == '-' || c == ' ' || c == '.'; });
  return letters;
}

std::string folded(const std::string& text) {
  const char* const kSpace = " \t\r\n";
  std::string result = text.substr(0, text.find_last_not_of(kSpace) + 1);
  result.erase(0, result.find_first_not_of(kSpace));
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

int edit_distance(const std::string& a, const std::string& b) {
  const std::string x = letters_of(a);
  const std::string y = letters_of(b);
  int cost[kLongestName + 1][kLongestName + 1];
  for (std::size_t i = 0; i <= x.size(); ++i) {
    for (std::size_t j = 0; j <= y.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = static_cast<int>(i + j);
        continue;
      }
      const int change = x[i - 1] == y[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && x[i - 1] == y[j - 2] && x[i - 2] == y[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[x.size()][y.size()];
}

std::string join(const std::vector<std::string>& names, const char* separator) {
  std::string text;
  for (const std::string& name : names) text.append(text.empty() ? "" : separator).append(name);
  return text;
}

std::string suggest(const std::string& found, const std::vector<std::string>& names) {
  const auto nearest = std::min_element(names.begin(), names.end(), [&](auto& a, auto& b) {
    return edit_distance(found, a) < edit_distance(found, b);
  });
  const int allowed = std::min(2, static_cast<int>(found.size()) / 3);
  if (edit_distance(found, *nearest) <= allowed) return "did you mean " + *nearest + "?";
  return "expected one of " + join(names);
}

std::string quote(const std::string& text) {
  std::string shown = text.substr(0, kLongestName);
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return '"' + shown + (text.size() > kLongestName ? "...\"" : "\"");
}

}  // namespace harness
