// OpenMP in the child of a fork. GCC's runtime keeps a team for each thread that has led one, and
// in the child the thread that forked would wait forever for a team that is gone.
#pragma once

namespace gdn {

// Calls function(data), and returns when it has. In such a child it runs on a thread of the
// library's own, which gets a new team. False if that thread cannot be started.
bool run_where_teams_work(void (*function)(void*), void* data);

}  // namespace gdn
