// The threads that run a call whose caller brings none. A library has one of two implementations:
// OpenMP's team, or gdnkit's own.
#pragma once

#include <gdnkit/gdn.h>

namespace gdn {

// How many threads a call takes unless it is told.
int usual_team_size();

// Runs each share once, on the caller's thread and others. There are no more shares than `threads`.
void run_on_team(int threads, int shares, gdn_task task, void* task_data);

}  // namespace gdn
