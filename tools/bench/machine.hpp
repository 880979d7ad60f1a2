// What this machine's CPUs have, and the two loops that show their limits.
#pragma once

#include <cstddef>
#include <span>

namespace bench {

// The threads that a call gets by default.
int default_threads();

std::size_t last_level_cache_bytes();

// The name of the widest vectors, which both loops use.
const char* widest_vectors();

// Keeps the multiply-add units of `threads` cores full for a few milliseconds, and returns how many
// scalar multiply-adds that was.
double multiply_add_burst(int threads);

// The cache that a pass prefetches into. Which is faster depends on the CPU.
enum class Cache { kFirstLevel, kSecondLevel };

// Reads every byte and writes it back, each thread in a contiguous part.
void pass_in_place(std::span<std::byte> memory, int threads, Cache cache);

}  // namespace bench
