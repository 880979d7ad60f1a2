// Where the shares of a CPU call get their threads.
#pragma once

#include <gdnkit/gdn.h>

namespace gdn {

// Resolves a `threads` of 0.
int thread_count(int threads);

// Runs each of `count` shares once, or only the one that the context names, if there is such.
void run_shares(const gdn_context& context, int count, gdn_task task, void* task_data);

}  // namespace gdn
