// The recurrence of one sequence and value head, token by token in fp64.
#pragma once

#include "reference/tokens.hpp"

namespace gdn::reference {

size_t recurrence_scratch_bytes(const Options& options, bool trees);

// A run, a verify, a commit or a copy.
void run_recurrence(const Tokens& tokens, int value_head, std::byte* scratch);

}  // namespace gdn::reference
