// Names as people mistype them.
#pragma once

#include <string>
#include <vector>

namespace harness {

// Without surrounding white space, in lower case.
std::string folded(const std::string& text);

// The start of a name, folded and without separators.
std::string letters_of(const std::string& name);

// Insertions, deletions, changes and swaps of neighbours; case and separators do not count.
int edit_distance(const std::string& a, const std::string& b);

// "a, b, c"
std::string join(const std::vector<std::string>& names, const char* separator = ", ");

// "did you mean x?" if one of `names` is near, else "expected one of a, b, c".
std::string suggest(const std::string& found, const std::vector<std::string>& names);

// Text from a file, fit for a message: in quotes, short, and without control characters.
std::string quote(const std::string& text);

}  // namespace harness
