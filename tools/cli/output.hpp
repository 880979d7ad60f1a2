// Tables for people and JSON for scripts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "harness/cases/spelling.hpp"

// To MinGW's GCC, `printf` means Microsoft's older dialect.
#ifdef __clang__
#define GDNKIT_PRINTF printf
#else
#define GDNKIT_PRINTF gnu_printf
#endif

namespace cli {

[[gnu::format(GDNKIT_PRINTF, 1, 2)]] std::string format(const char* pattern, ...);
using harness::join;

using Row = std::vector<std::string>;

// The first row is the heading. `alignment` has an 'l' or an 'r' for each column.
void print_table(const std::string& alignment, const std::vector<Row>& rows);

// An empty optional is JSON's null, and so is a number that is not finite.
using Value = std::variant<bool, std::int64_t, std::optional<double>, std::string>;
using Record = std::vector<std::pair<std::string, Value>>;
using Lists = std::vector<std::pair<std::string, std::vector<Record>>>;

// One object, with the record's fields and then the lists.
void print_json(const Record& fields, const Lists& lists);

}  // namespace cli
