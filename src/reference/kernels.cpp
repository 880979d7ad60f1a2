// The reference as a CPU backend. It shares no arithmetic with the kernels that it judges.
#include "core/float_mode.hpp"
#include "core/kernel.hpp"
#include "reference/backward.hpp"
#include "reference/elements.hpp"
#include "reference/pointwise.hpp"
#include "reference/recurrence.hpp"

namespace gdn::reference {
namespace {

void normalize(const Problem& problem, const Share& share) {
  const Options& options = problem.options;
  const int64_t length = problem.tokens / problem.sequences;
  for (int64_t token = share.index; token < problem.tokens; token += share.count) {
    for (int head = 0; head < options.value_heads; ++head) {
      const Place place{token / length, token, head};
      const Head v(problem.v, token, head, place.sequence);
      double values[GDN_MAX_HEAD_DIM];
      for (int j = 0; j < options.value_dim; ++j) values[j] = v.get(j);
      store_output(problem, place, values);
    }
  }
}

// The value heads of a group read one q and k history, so a single share takes them all.
void run_group(const Tokens& tokens, int key_head, bool with_states, std::byte* scratch) {
  const Problem& problem = tokens.problem();
  const Options& options = problem.options;
  for (int member = 0; member < options.group_size(); ++member) {
    const int head = options.value_head_of(key_head, member);
    if (with_states) run_recurrence(tokens, head, scratch);
    if (options.conv_width > 0) tokens.finish_convolution(kValue, head);
  }
  if (options.conv_width > 0) {
    tokens.finish_convolution(kQuery, key_head);
    tokens.finish_convolution(kKey, key_head);
  }
}

void run_groups(const Problem& problem, Lengths lengths, const Share& share, bool with_states) {
  const int key_heads = problem.options.key_heads;
  for (int64_t group = share.index; group < problem.sequences * key_heads; group += share.count) {
    const Sequence named = problem.named_sequence(group / key_heads);
    if (!lengths.holds(named.length) || problem.is_idle(named)) continue;
    run_group(Tokens(problem, share, group / key_heads), static_cast<int>(group % key_heads),
              with_states, share.scratch);
  }
}

void compute(const Problem& problem, Lengths lengths, const Share& share) {
  switch (problem.operation.id) {
    case GDN_OPERATION_RUN:
    case GDN_OPERATION_VERIFY:
    case GDN_OPERATION_COMMIT:
    case GDN_OPERATION_COPY_STATES:
      return run_groups(problem, lengths, share, true);
    case GDN_OPERATION_CONVOLVE:
      return run_groups(problem, lengths, share, false);
    case GDN_OPERATION_NORMALIZE:
      return normalize(problem, share);
    case GDN_OPERATION_BACKWARD:  // kBackwardCode
      return;
  }
}

// The pointer is volatile so that no arithmetic is inlined, and moved across the changes of mode.
template <auto Function, class... Arguments>
void in_default_mode(Arguments... arguments) {
  const ReferenceFloatMode mode;
  const volatile auto function = Function;
  function(arguments...);
}

constexpr Backend kBackend = {GDN_DEVICE_CPU, []() -> const char* { return nullptr; }};
constexpr CpuCode kCode = {recurrence_scratch_bytes, in_default_mode<compute>};
constexpr BackwardCode kBackwardCode = {backward_bytes, 1, in_default_mode<run_backward>};

constexpr Kernel kKernels[] = {
    {.name = "reference",
     .algorithm = Algorithm::kReference,
     .backend = &kBackend,
     .operations = kRun | kVerify | kCommit | kConvolve | kNormalize | kCopyStates | kBackward,
     .cpu_code = &kCode,
     .backward = &kBackwardCode}};

}  // namespace
}  // namespace gdn::reference

std::span<const gdn::Kernel> gdn::reference_kernels() { return reference::kKernels; }
