// Overrides of a GPU plan's tuning, each a list such as "chunks_ahead=1,pass_kib=40000".
#pragma once

#include <string>
#include <vector>

namespace bench {

// Every combination of sweeps such as "chunks_ahead=1,2"; of no sweeps, one empty override.
// Throws BadInput for a name or a value that the library would refuse.
std::vector<std::string> tunings_of(const std::vector<std::string>& sweeps);

// A line for each choice, with its range and its default.
std::string describe_tuning_choices();

}  // namespace bench
