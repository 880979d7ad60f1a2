// Times several things in turns, so that a busy moment of the machine falls on all of them alike.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace bench {

struct Trial {
  std::function<void(std::int64_t index)> call;  // the index counts from 0 in each repetition
  std::function<void()> prepare = [] {};         // before each repetition, untimed
  std::function<void()> wait = [] {};            // after each repetition, timed
  std::int64_t cycle = 1;  // a repetition is a multiple of this many calls, unless they are slow
  std::int64_t calls_in_one = 1;  // that `call` stands for
};

// The trial with many of its calls recorded as one by `capture`, so that the time is the device's
// and not that of launching. They are whole cycles, unless they are slow. `trial` has run before.
using Work = std::function<void()>;
Trial replayed(const Trial& trial, const std::function<Work(const Work&)>& capture);

// Seconds per call of each trial: the best of its repetitions. They all last about as long, since a
// short one finds a quiet moment more often. There are two at least, however few the `seconds`.
std::vector<double> best_times(const std::vector<Trial>& trials, double seconds);

}  // namespace bench
