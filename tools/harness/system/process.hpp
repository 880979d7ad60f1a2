// The memory, environment and terminal of this process, on each operating system.
#pragma once

#include <cstddef>
#include <memory>

namespace harness {

using Memory = std::shared_ptr<std::byte>;

size_t physical_memory_bytes();
size_t page_bytes();

// Addresses that fault on any access, but for the whole pages given to open_pages. Both throw
// std::bad_alloc.
Memory reserve_pages(size_t bytes);
void open_pages(std::byte* first, size_t bytes);

// A null value removes the variable.
void set_variable(const char* name, const char* value);

bool errors_go_to_a_terminal();

// Has the terminal show this program's output as UTF-8, until it ends.
void print_utf8();

}  // namespace harness
