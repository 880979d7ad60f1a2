// OpenMP's team, which gdnkit shares with an engine that uses OpenMP itself.
#include <algorithm>
#include <thread>

#include "api/threads/fork.hpp"
#include "api/threads/team.hpp"

#ifdef _OPENMP  // not under clang-tidy, which cannot read GCC's header
#include <omp.h>
#else
extern "C" int omp_get_max_threads();
#endif

namespace gdn {
namespace {

struct Team {
  int threads, shares;
  gdn_task task;
  void* task_data;

  // A loop, because there may be fewer threads than shares.
  static void run(void* data) {
    const Team team = *static_cast<const Team*>(data);
#pragma omp parallel for num_threads(team.threads) schedule(static, 1)
    for (int share = 0; share < team.shares; ++share) team.task(team.task_data, share);
  }
};

// OpenMP ends the process if it cannot start a thread. So none is asked for that has no share, and
// none beyond both the processors and OpenMP's own setting. A usual team stays whole, though:
// OpenMP would end its idle threads, and the caller's next loop would have to start them again.
int team_size(int threads, int shares) {
  static const auto kProcessors =
      static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  const int usual = usual_team_size();
  return std::min(threads,
                  std::clamp(shares, std::min(usual, kProcessors), std::max(usual, kProcessors)));
}

}  // namespace

int usual_team_size() { return omp_get_max_threads(); }

void run_on_team(int threads, int shares, gdn_task task, void* task_data) {
  Team team{team_size(threads, shares), shares, task, task_data};
  if (run_where_teams_work(Team::run, &team)) return;
  for (int share = 0; share < shares; ++share) task(task_data, share);
}

}  // namespace gdn
