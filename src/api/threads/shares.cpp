#include "api/threads/shares.hpp"

#include <algorithm>

#include "api/threads/team.hpp"

namespace gdn {

int thread_count(int threads) {
  return std::clamp<int>(threads == 0 ? usual_team_size() : threads, 1, GDN_MAX_THREADS);
}

void run_shares(const gdn_context& context, int count, gdn_task task, void* task_data) {
  if (context.share >= count) return;
  if (context.share != GDN_ALL_SHARES) return task(task_data, context.share);
  if (count == 1) return task(task_data, 0);
  if (context.parallel_for != nullptr) {
    return context.parallel_for(context.user_data, count, task, task_data);
  }
  run_on_team(thread_count(context.threads), count, task, task_data);
}

}  // namespace gdn
