// What the preload library tells its user.
#pragma once

#include <cstdint>
#include <string>

namespace gdn::ggml {

// Ends the program with status 2.
[[noreturn]] void fail(const std::string& message);

void say_once(const std::string& message);

// For the statistics, and for `gdnkit llama`, which waits for a sign that gdnkit ran.
void count_computed_node(int64_t tokens);
void count_fused_graph(int layers);

void print_statistics();

}  // namespace gdn::ggml
