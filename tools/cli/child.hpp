// Runs a program so that, to whoever started this process, it seems to be this process. Linux only.
#pragma once

#include <string>
#include <vector>

namespace cli {

// Searches PATH, forwards signals until the program ends, and returns the status from waitpid.
// Throws if it cannot be started. Those signals stay blocked, as only the exit is left to do.
int run_child(std::vector<std::string> command);

// Dies of the signal that killed the child, or else returns its exit status.
int end_like_child(int wait_status);

}  // namespace cli
