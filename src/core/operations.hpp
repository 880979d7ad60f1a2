// The table of operations. Code asks an operation for a property, or switches over every id, so a
// new one does nothing until its row says so.
#pragma once

#include <gdnkit/gdn.h>

#include <cstdint>

namespace gdn {

// A bit for each gdn_operation.
using OperationSet = uint32_t;

constexpr OperationSet kRun = 1 << GDN_OPERATION_RUN;
constexpr OperationSet kVerify = 1 << GDN_OPERATION_VERIFY;
constexpr OperationSet kCommit = 1 << GDN_OPERATION_COMMIT;
constexpr OperationSet kConvolve = 1 << GDN_OPERATION_CONVOLVE;
constexpr OperationSet kNormalize = 1 << GDN_OPERATION_NORMALIZE;
constexpr OperationSet kCopyStates = 1 << GDN_OPERATION_COPY_STATES;
constexpr OperationSet kBackward = 1 << GDN_OPERATION_BACKWARD;

// What a plan or a call has to have for an operation or an operand to make sense; a bit for each.
enum Feature : uint32_t {
  kRawGate = 1,      // a gate other than log
  kConvolution = 2,  // a conv_width
  kGatedNorm = 4,
  kSnapshots = 8,  // a snapshot_at
};

// The view whose shape gives a call's counts.
enum class SizedBy : uint8_t { kQueries, kValues, kLastAccepted, kSlots };

struct Operation {
  gdn_operation id;
  const char* name;
  decltype(&gdn_run) function;
  SizedBy sized_by;
  uint32_t features = 0;
  bool runs_recurrence = false;  // over the call's tokens
  bool writes_journal = false;
  bool reads_journal = false;   // its tokens are the journal's
  bool differentiates = false;  // it is a kernel's BackwardCode, which a GPU lacks

  [[nodiscard]] constexpr bool is_in(OperationSet set) const { return (set >> id & 1) != 0; }
};

// In the order of gdn_operation.
inline constexpr Operation kOperations[] = {
    {.id = GDN_OPERATION_RUN,
     .name = "run",
     .function = gdn_run,
     .sized_by = SizedBy::kQueries,
     .runs_recurrence = true},
    {.id = GDN_OPERATION_VERIFY,
     .name = "verify",
     .function = gdn_verify,
     .sized_by = SizedBy::kQueries,
     .runs_recurrence = true,
     .writes_journal = true},
    {.id = GDN_OPERATION_COMMIT,
     .name = "commit",
     .function = gdn_commit,
     .sized_by = SizedBy::kLastAccepted,
     .reads_journal = true},
    {.id = GDN_OPERATION_CONVOLVE,
     .name = "convolve",
     .function = gdn_convolve,
     .sized_by = SizedBy::kQueries,
     .features = kConvolution},
    {.id = GDN_OPERATION_NORMALIZE,
     .name = "normalize",
     .function = gdn_normalize,
     .sized_by = SizedBy::kValues,
     .features = kGatedNorm},
    {.id = GDN_OPERATION_COPY_STATES,
     .name = "copy_states",
     .function = gdn_copy_states,
     .sized_by = SizedBy::kSlots},
    {.id = GDN_OPERATION_BACKWARD,
     .name = "backward",
     .function = gdn_backward,
     .sized_by = SizedBy::kQueries,
     .differentiates = true},
};

constexpr int kOperationCount = sizeof kOperations / sizeof(Operation);

}  // namespace gdn
