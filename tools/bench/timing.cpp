#include "bench/timing.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>

namespace bench {
namespace {

constexpr double kRepetitionSeconds = 0.02;
constexpr double kLongestCycleSeconds = 0.2;
constexpr double kReplaySeconds = 0.002;  // the gap between two replays is microseconds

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

bool runs_whole_cycles(const Trial& trial, double per_call) {
  return per_call * static_cast<double>(trial.cycle) < kLongestCycleSeconds;
}

std::int64_t calls_to_last(double seconds, const Trial& trial, double per_call) {
  const std::int64_t unit = runs_whole_cycles(trial, per_call) ? trial.cycle : 1;
  const double unit_seconds = std::max(per_call, 1e-7) * static_cast<double>(unit);
  return unit * std::max<std::int64_t>(1, std::llround(seconds / unit_seconds));
}

}  // namespace

Trial replayed(const Trial& trial, const std::function<Work(const Work&)>& capture) {
  const double per_call = std::min(seconds_per_call(trial, 1), seconds_per_call(trial, 1));
  // Every replay starts the cycle again, so a part of it has to be long to outlast the caches.
  const double seconds = runs_whole_cycles(trial, per_call) ? kReplaySeconds : kLongestCycleSeconds;
  const std::int64_t calls = calls_to_last(seconds, trial, per_call);
  const Work replay = capture([call = trial.call, calls] {
    for (std::int64_t index = 0; index < calls; ++index) call(index);
  });
  return {[replay](std::int64_t) { replay(); }, trial.prepare, trial.wait, 1, calls};
}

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
  for (std::size_t i = 0; i < trials.size(); ++i) {
    best[i] /= static_cast<double>(trials[i].calls_in_one);
  }
  return best;
}

}  // namespace bench
