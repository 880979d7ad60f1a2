// The operations: check everything, then hand the problem to the plan's kernels.
#include "api/call.hpp"
#include "api/config.hpp"
#include "api/indices.hpp"
#include "api/journal_index.hpp"
#include "api/padding.hpp"
#include "api/structs.hpp"
#include "api/threads/shares.hpp"
#include "api/workspace.hpp"

namespace gdn {
namespace {

bool check_threads(const gdn_context& context) {
  if (!check_range("threads", context.threads, 0, GDN_MAX_THREADS)) return false;
  if (context.share == GDN_ALL_SHARES) return true;
  return (context.share >= 0 && context.share < context.threads) ||
         refuse("share: found ", context.share, ", expected GDN_ALL_SHARES or an index below ",
                "threads (", context.threads, ")");
}

bool check_gpu_context(const gdn_context& context, Footprints& footprints) {
  if (context.share != GDN_ALL_SHARES) {
    return refuse("share: found ", context.share, ", expected GDN_ALL_SHARES on a GPU");
  }
  footprints.add_buffer("status_word", context.status_word, sizeof(int32_t), true);
  return reinterpret_cast<uintptr_t>(context.status_word) % sizeof(int32_t) == 0 ||
         refuse("status_word: found a misaligned pointer, expected a multiple of 4 bytes");
}

bool check_workspace(const gdn_context& context, const gdn_limits& limits, uint64_t needed) {
  if (context.workspace_bytes < needed) {
    return refuse("workspace_bytes: found ", context.workspace_bytes, ", expected at least ",
                  needed, ", as gdn_workspace_size gives for tokens ", limits.tokens,
                  ", sequences ", limits.sequences, ", snapshots ", limits.snapshots, ", threads ",
                  limits.threads, ", drafts ", limits.drafts, ", max_seqlen ", limits.max_seqlen,
                  limits.backward != 0 ? ", backward 1" : "");
  }
  return check_not_null("workspace", context.workspace);
}

// Tokens without a sequence are padding, whose outputs are written too.
bool has_work(const Problem& problem) {
  return problem.tokens > 0 ||
         (problem.sequences > 0 && problem.operation.sized_by != SizedBy::kValues);
}

const Route& route_of(const gdn_plan& plan, const Problem& problem) {
  return plan.route(problem.operation.id, static_cast<bool>(problem.parent_ids));
}

struct CpuJob {
  const Route& route;
  const Problem& problem;
  const WorkspaceLayout& layout;
  void* workspace;
  std::span<const int64_t> snapshot_order;

  static void run_share(void* data, int32_t index) {
    const CpuJob& job = *static_cast<const CpuJob*>(data);
    const Share share{index, job.layout.shares(), job.layout.scratch(job.workspace, index),
                      job.snapshot_order};
    for (const Choice& choice : job.route.choices()) {
      choice.kernel->cpu_code->run_share(job.problem, choice.lengths, share);
    }
    zero_padding_rows(job.problem, share);
  }
};

struct BackwardJob {
  const BackwardCode& code;
  const Problem& problem;
  BackwardShare share;

  static void run_share(void* data, int32_t index) {
    const BackwardJob& job = *static_cast<const BackwardJob*>(data);
    BackwardShare share = job.share;
    share.index = index;
    job.code.run_share(job.problem, share);
    if (share.round == 0) zero_padding_rows(job.problem, {index, share.count, nullptr, {}});
  }
};

void differentiate(const gdn_plan& plan, const Problem& problem, const gdn_context& context,
                   const WorkspaceLayout& layout) {
  BackwardJob job{plan.backward(),
                  problem,
                  {.count = layout.shares(),
                   .on_its_own = context.share != GDN_ALL_SHARES,
                   .memory = layout.backward_memory(context.workspace)}};
  for (; job.share.round < job.code.rounds; ++job.share.round) {
    run_shares(context, layout.shares(), BackwardJob::run_share, &job);
  }
}

// When the caller runs the shares, each comes through here on its own. They all reach one verdict,
// since no check reads what another share may already be writing.
gdn_status run_on_cpu(const gdn_plan& plan, const BoundCall& bound, const gdn_context& context,
                      const WorkspaceLayout& layout) {
  const Problem& problem = bound.problem;
  const int first_share = std::max(context.share, 0);
  const bool alone = context.share == GDN_ALL_SHARES || context.threads == 1;
  const WorkspaceLayout::Checks room = layout.checks(context.workspace, first_share);
  if (!check_token_indices(problem) || !check_slots(problem, bound.slot_rules, room.slot_uses) ||
      (problem.operation.reads_journal && !check_journal_index(problem, alone))) {
    return GDN_INVALID_ARGUMENT;
  }
  if (problem.operation.differentiates) {
    differentiate(plan, problem, context, layout);
    return GDN_OK;
  }
  CpuJob job{route_of(plan, problem), problem, layout, context.workspace,
             order_snapshots(problem, room.snapshot_order)};
  if (problem.operation.writes_journal && first_share == 0) {
    write_journal_index(problem, job.snapshot_order);
  }
  if (has_work(problem)) run_shares(context, layout.shares(), CpuJob::run_share, &job);
  return GDN_OK;
}

gdn_status launch_on_gpu(const gdn_plan& plan, const Problem& problem, const gdn_context& context,
                         const WorkspaceLayout& layout) {
  if (!has_work(problem)) return GDN_OK;
  const Launch launch{plan.tuning, layout.scratch(context.workspace, 0), context.stream,
                      context.status_word};
  const Lengths chunked = route_of(plan, problem).lengths_of(Algorithm::kChunked);
  const char* error = plan.backend->launch(problem, chunked, launch);
  if (error == nullptr) return GDN_OK;
  return fail(GDN_DEVICE_ERROR, device_name(plan.backend->device), ": ", error);
}

gdn_status perform(gdn_operation operation, const gdn_plan* plan, const gdn_call* call,
                   const gdn_context* context) {
  if (!check_not_null("plan", plan)) return GDN_INVALID_ARGUMENT;
  if (const gdn_status status = check_served(*plan, kOperations[operation]); status != GDN_OK) {
    return status;
  }
  gdn_call spare_call;
  call = complete("call", call, spare_call);
  if (call == nullptr) return GDN_INVALID_ARGUMENT;
  gdn_context spare_context;
  context = complete("context", context, spare_context);
  if (context == nullptr) return GDN_INVALID_ARGUMENT;

  BoundCall bound;
  if (!bind_call(plan->options, kOperations[operation], *call, bound) ||
      !(plan->on_cpu() ? check_threads(*context) : check_gpu_context(*context, bound.footprints))) {
    return GDN_INVALID_ARGUMENT;
  }
  const int threads = plan->on_cpu() ? thread_count(context->threads) : 1;
  const gdn_limits limits = bound.problem.limits(threads);
  const WorkspaceLayout layout(*plan, limits);
  bound.footprints.add_buffer("workspace", context->workspace, context->workspace_bytes, true);
  if (!check_workspace(*context, limits, layout.bytes()) || !bound.footprints.check_disjoint()) {
    return GDN_INVALID_ARGUMENT;
  }
  return plan->on_cpu() ? run_on_cpu(*plan, bound, *context, layout)
                        : launch_on_gpu(*plan, bound.problem, *context, layout);
}

}  // namespace
}  // namespace gdn

gdn_status gdn_run(const gdn_plan* plan, const gdn_call* call, const gdn_context* context) {
  return gdn::perform(GDN_OPERATION_RUN, plan, call, context);
}

gdn_status gdn_verify(const gdn_plan* plan, const gdn_call* call, const gdn_context* context) {
  return gdn::perform(GDN_OPERATION_VERIFY, plan, call, context);
}

gdn_status gdn_commit(const gdn_plan* plan, const gdn_call* call, const gdn_context* context) {
  return gdn::perform(GDN_OPERATION_COMMIT, plan, call, context);
}

gdn_status gdn_convolve(const gdn_plan* plan, const gdn_call* call, const gdn_context* context) {
  return gdn::perform(GDN_OPERATION_CONVOLVE, plan, call, context);
}

gdn_status gdn_normalize(const gdn_plan* plan, const gdn_call* call, const gdn_context* context) {
  return gdn::perform(GDN_OPERATION_NORMALIZE, plan, call, context);
}

gdn_status gdn_copy_states(const gdn_plan* plan, const gdn_call* call, const gdn_context* context) {
  return gdn::perform(GDN_OPERATION_COPY_STATES, plan, call, context);
}

gdn_status gdn_backward(const gdn_plan* plan, const gdn_call* call, const gdn_context* context) {
  return gdn::perform(GDN_OPERATION_BACKWARD, plan, call, context);
}
