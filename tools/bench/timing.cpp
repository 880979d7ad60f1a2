#include "bench/timing.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>

namespace bench {
namespace {

constexpr double kRepetitionSeconds = 0.02;
constexpr double kLongestCycleSeconds = 0.2;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double seconds_per_call(const Trial& trial, std::int64_t calls) {
  trial.prepare();
  const double start = now();
  for (std::int64_t index = 0; index < calls; ++index) trial.call(index);
  trial.wait();
  return (now() - start) / static_cast<double>(calls);
}

std::int64_t calls_to_last(double seconds, const Trial& trial, double per_call) {
  const bool whole_cycles = per_call * static_cast<double>(trial.cycle) < kLongestCycleSeconds;
  const std::int64_t unit = whole_cycles ? trial.cycle : 1;
  const double unit_seconds = std::max(per_call, 1e-7) * static_cast<double>(unit);
  return unit * std::max<std::int64_t>(1, std::llround(seconds / unit_seconds));
}

}  // namespace

std::vector<double> best_times(const std::vector<Trial>& trials, double seconds) {
  const double repetition = std::min(kRepetitionSeconds, seconds / 8);
  // The first call touches fresh pages and starts threads, so it serves only as an estimate.
  std::vector<double> estimate(trials.size());
  for (std::size_t i = 0; i < trials.size(); ++i) estimate[i] = seconds_per_call(trials[i], 1);

  std::vector<double> best(trials.size(), std::numeric_limits<double>::infinity());
  const double end = now() + seconds;
  for (int round = 0; round < 2 || now() < end; ++round) {
    for (std::size_t i = 0; i < trials.size(); ++i) {
      const std::int64_t calls = calls_to_last(repetition, trials[i], estimate[i]);
      best[i] = estimate[i] = std::min(best[i], seconds_per_call(trials[i], calls));
    }
  }
  return best;
}

}  // namespace bench
