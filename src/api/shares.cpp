#include "api/shares.hpp"

#include <algorithm>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace gdn {

int share_count(int threads) {
#ifdef _OPENMP
  if (threads == 0) return std::min<int>(omp_get_max_threads(), GDN_MAX_THREADS);
#endif
  return std::max(threads, 1);
}

void run_shares(const gdn_context& context, int count, gdn_task task, void* task_data) {
  if (context.share != GDN_ALL_SHARES) return task(task_data, context.share);
  if (count == 1) return task(task_data, 0);
  if (context.parallel_for != nullptr) {
    return context.parallel_for(context.user_data, count, task, task_data);
  }
  // A loop, because OpenMP may grant fewer threads than there are shares.
#ifdef _OPENMP
#pragma omp parallel for num_threads(count) schedule(static, 1)
#endif
  for (int share = 0; share < count; ++share) task(task_data, share);
}

}  // namespace gdn
