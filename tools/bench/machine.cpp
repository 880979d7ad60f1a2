#include "bench/machine.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <gdnkit/gdn.hpp>
#include <map>
#include <string>
#include <thread>

#include "api/threads/shares.hpp"

namespace bench {
namespace {

// Read at run time, so that the compiler can fold nothing.
const volatile float kOne = 1;
thread_local volatile float sink;

constexpr std::int64_t kSteps = 1 << 20;

// Returns the multiply-adds done. There are more independent chains than a core has units times
// cycles of latency, and few enough to stay in registers. Each step depends on its own chain, or
// the compiler would multiply once for all.
template <class Vector, int kChains>
[[gnu::always_inline]] inline double multiply_add_chains() {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  const Vector growth = Vector{} + 1e-6F * kOne;
  Vector chains[kChains];
#pragma GCC unroll 32
  for (Vector& chain : chains) chain = Vector{} + kOne;
  for (std::int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
    for (Vector& chain : chains) chain += chain * growth;
  }
  Vector total{};
#pragma GCC unroll 32
  for (const Vector& chain : chains) total += chain;
  for (int lane = 0; lane < kLanes; ++lane) sink = total[lane];
  return static_cast<double>(kSteps) * kChains * kLanes;
}

constexpr std::size_t kLineBytes = 64;

// It asks for a line a page or two ahead, since the hardware's own prefetcher stops at each page's
// end. The arithmetic is on integers, which no content slows.
template <class Vector>
[[gnu::always_inline]] inline void rewrite_lines(std::byte* data, std::size_t lines, Cache cache) {
  constexpr std::size_t kLinesAhead = 96;
  using Words = decltype(Vector{} < Vector{});
  const Words zero = Words{} + static_cast<int>(kOne - 1);
  for (std::size_t line = 0; line < lines; ++line) {
    const std::byte* ahead = data + std::min(line + kLinesAhead, lines) * kLineBytes;
    cache == Cache::kFirstLevel ? __builtin_prefetch(ahead, 1) : __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kLineBytes; i += sizeof(Words)) {
      Words words;
      std::memcpy(&words, data + line * kLineBytes + i, sizeof(Words));
      words += zero;
      std::memcpy(data + line * kLineBytes + i, &words, sizeof(Words));
    }
  }
}

struct Loops {
  const char* name;
  double (*multiply_add)();
  void (*rewrite)(std::byte* data, std::size_t lines, Cache cache);
};

using Floats4 = float __attribute__((vector_size(16)));

#ifdef __x86_64__
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

[[gnu::target("avx512f")]] double multiply_add_avx512() {
  return multiply_add_chains<Floats16, 24>();
}
[[gnu::target("avx512f")]] void rewrite_avx512(std::byte* data, std::size_t lines, Cache cache) {
  rewrite_lines<Floats16>(data, lines, cache);
}
[[gnu::target("avx2,fma")]] double multiply_add_avx2() {
  return multiply_add_chains<Floats8, 14>();
}
[[gnu::target("avx2,fma")]] void rewrite_avx2(std::byte* data, std::size_t lines, Cache cache) {
  rewrite_lines<Floats8>(data, lines, cache);
}
#endif

Loops widest_loops() {
#if defined(__aarch64__)
  return {"NEON", multiply_add_chains<Floats4, 24>, rewrite_lines<Floats4>};
#else
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {"AVX-512", multiply_add_avx512, rewrite_avx512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return {"AVX2", multiply_add_avx2, rewrite_avx2};
  }
#endif
  return {"baseline", multiply_add_chains<Floats4, 14>, rewrite_lines<Floats4>};
#endif
}

// On the threads that the library itself runs on.
template <class Share>
void on_each_thread(int threads, Share share) {
  gdnkit::Context context;
  context.threads = threads;
  const gdn_task task = [](void* data, std::int32_t index) { (*static_cast<Share*>(data))(index); };
  gdn::run_shares(context, threads, task, &share);
}

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

}  // namespace

int default_threads() { return gdn::thread_count(0); }

// A chip of several core complexes has a cache in each, and threads on all of them use the sum.
std::size_t last_level_cache_bytes() {
  constexpr std::size_t kIfUnknown = std::size_t{64} << 20;
  std::size_t largest = 0;
  for (int index = 0; index < 8; ++index) {
    std::map<std::string, std::size_t> kilobytes_by_sharers;
    for (unsigned cpu = 0; cpu < std::thread::hardware_concurrency(); ++cpu) {
      const std::string cache = "/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                                "/cache/index" + std::to_string(index);
      const std::string size = first_word(cache + "/size");
      if (size.empty()) continue;
      kilobytes_by_sharers[first_word(cache + "/shared_cpu_list")] = std::stoul(size);
    }
    std::size_t bytes = 0;
    for (const auto& [sharers, kilobytes] : kilobytes_by_sharers) bytes += kilobytes << 10;
    largest = std::max(largest, bytes);
  }
  return largest > 0 ? largest : kIfUnknown;
}

const char* widest_vectors() { return widest_loops().name; }

double multiply_add_burst(int threads) {
  const Loops loops = widest_loops();
  double each = 0;
  on_each_thread(threads, [&](int index) {
    const double done = loops.multiply_add();
    if (index == 0) each = done;
  });
  return each * threads;
}

void pass_in_place(std::span<std::byte> memory, int threads, Cache cache) {
  const Loops loops = widest_loops();
  const std::size_t lines = memory.size() / kLineBytes;
  on_each_thread(threads, [&](int index) {
    const std::size_t first = lines * index / threads;
    loops.rewrite(memory.data() + first * kLineBytes, lines * (index + 1) / threads - first, cache);
  });
}

}  // namespace bench
