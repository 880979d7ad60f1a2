// The index of a journal in host memory.
#pragma once

#include <span>

#include "core/problem.hpp"

namespace gdn {

void write_journal_index(const Problem& verify, std::span<const int64_t> snapshot_order);

// The journal may hold anything. `states_at_rest` is false where other shares may be committing.
[[nodiscard]] bool check_journal_index(const Problem& commit, bool states_at_rest);

}  // namespace gdn
