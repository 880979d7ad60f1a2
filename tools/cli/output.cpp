#include "cli/output.hpp"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <nlohmann/json.hpp>

namespace cli {
namespace {

using Json = nlohmann::ordered_json;

struct ToJson {
  Json operator()(const std::optional<double>& number) const {
    return number ? Json(*number) : Json();
  }
  Json operator()(const auto& value) const { return value; }
};

Json to_json(const Record& record) {
  Json object = Json::object();
  for (const auto& [key, value] : record) object[key] = std::visit(ToJson(), value);
  return object;
}

}  // namespace

std::string format(const char* pattern, ...) {
  std::va_list arguments;
  va_start(arguments, pattern);
  std::string text(std::vsnprintf(nullptr, 0, pattern, arguments), '\0');
  va_end(arguments);
  va_start(arguments, pattern);
  std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
  va_end(arguments);
  return text;
}

void print_table(const std::string& alignment, const std::vector<Row>& rows) {
  std::vector<int> widths(alignment.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max<int>(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += format("%*s  ", alignment[i] == 'r' ? widths[i] : -widths[i], row[i].c_str());
    }
    std::puts(line.erase(line.find_last_not_of(' ') + 1).c_str());
  }
}

void print_json(const Record& fields, const Lists& lists) {
  Json object = to_json(fields);
  for (const auto& [key, records] : lists) {
    Json& list = object[key] = Json::array();
    for (const Record& record : records) list.push_back(to_json(record));
  }
  // A file's name need not be UTF-8.
  std::puts(object.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

}  // namespace cli
