#include "api/shares.hpp"

#include <algorithm>

#ifdef _OPENMP
#include <omp.h>

#include <thread>

#include "api/fork.hpp"
#endif

namespace gdn {

#ifdef _OPENMP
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
  const int usual = omp_get_max_threads();
  return std::min(threads,
                  std::clamp(shares, std::min(usual, kProcessors), std::max(usual, kProcessors)));
}

}  // namespace
#endif

int thread_count(int threads) {
#ifdef _OPENMP
  if (threads == 0) return std::min<int>(omp_get_max_threads(), GDN_MAX_THREADS);
#endif
  return std::max(threads, 1);
}

void run_shares(const gdn_context& context, int count, gdn_task task, void* task_data) {
  if (context.share >= count) return;
  if (context.share != GDN_ALL_SHARES) return task(task_data, context.share);
  if (count == 1) return task(task_data, 0);
  if (context.parallel_for != nullptr) {
    return context.parallel_for(context.user_data, count, task, task_data);
  }
#ifdef _OPENMP
  Team team{team_size(thread_count(context.threads), count), count, task, task_data};
  if (run_where_teams_work(Team::run, &team)) return;
#endif
  for (int share = 0; share < count; ++share) task(task_data, share);
}

}  // namespace gdn
