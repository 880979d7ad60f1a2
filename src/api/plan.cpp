// Plans and their choice of kernels.
#include "api/plan.hpp"

#include <cstdlib>
#include <new>

#include "api/config.hpp"
#include "api/registry.hpp"
#include "api/structs.hpp"
#include "api/tuning.hpp"

namespace gdn {
namespace {

constexpr const char* kKernelVariable = "GDNKIT_KERNEL";

gdn_status force(const Kernel& kernel, const char* argument, const char* reason, Request& request) {
  if (kernel.backend->device != request.device) {
    return fail(GDN_UNSUPPORTED, argument, ": found ", kernel.name, ", which runs on ",
                device_name(kernel.backend->device), ", expected a kernel of device ",
                device_name(request.device));
  }
  if (const char* why = kernel.backend->why_unavailable()) {
    return fail(GDN_UNAVAILABLE, argument, ": ", kernel.name, " is unavailable: ", why);
  }
  // Every available kernel takes a precise plan. A matrix unit then leaves the work to its base.
  const bool defers =
      kernel.backend->base != nullptr && request.options.precision == GDN_PRECISION_PRECISE;
  if (const char* why = defers ? nullptr : why_unsupported(kernel, request.options)) {
    return fail(GDN_UNSUPPORTED, argument, ": ", kernel.name, " cannot serve this plan: ", why);
  }
  request.forced = &kernel;
  request.forced_by = reason;
  return GDN_OK;
}

gdn_status check_device(gdn_device device) {
  const char* why = device == GDN_DEVICE_EMULATOR ? "this library does not hold the emulator"
                                                  : "this build has no kernels for it";
  for (const Kernel& kernel : all_kernels()) {
    if (kernel.backend->device != device || kernel.backend->base != nullptr) continue;
    why = kernel.backend->why_unavailable();
    if (why == nullptr) return GDN_OK;
  }
  return fail(GDN_UNAVAILABLE, "device: ", device_name(device), " is unavailable: ", why);
}

gdn_status read_request(const gdn_config& config, Request& request) {
  const Kernel* by_config = nullptr;
  const Kernel* by_variable = nullptr;
  if (!find_kernel("kernel", config.kernel, by_config) ||
      !find_kernel(kKernelVariable, std::getenv(kKernelVariable), by_variable)) {
    return GDN_INVALID_ARGUMENT;
  }
  if (by_config != nullptr) return force(*by_config, "kernel", "forced by name", request);
  if (by_variable != nullptr && by_variable->backend->device == request.device) {
    return force(*by_variable, kKernelVariable, "forced by GDNKIT_KERNEL", request);
  }
  return check_device(request.device);
}

void make_room_for(const Choice& choice, gdn_plan& plan) {
  const Kernel& kernel = *choice.kernel;
  plan.backend = kernel.backend;
  if (kernel.algorithm == Algorithm::kChunked &&
      choice.lengths.shortest < plan.most_chunked.shortest) {
    plan.most_chunked = choice.lengths;
  }
  if (kernel.cpu_code == nullptr) return;
  for (const bool drafts : {false, true}) {
    size_t& bytes = plan.scratch_bytes[drafts ? 1 : 0];
    bytes = std::max(bytes, kernel.cpu_code->scratch_bytes(plan.options, drafts));
  }
}

gdn_status choose_kernels(const gdn_config& config, gdn_plan& plan) {
  Request request{plan.options, static_cast<gdn_device>(config.device)};
  if (const gdn_status status = read_request(config, request); status != GDN_OK) return status;
  if (request.device != GDN_DEVICE_CPU && !read_gpu_tuning(request.tuning))
    return GDN_INVALID_ARGUMENT;
  plan.tuning = request.tuning;
  for (const Operation& operation : kOperations) {
    for (const bool trees : {false, true}) {
      const Route route(all_kernels(), request, operation, trees);
      if (route.choices().empty() && !operation.differentiates) {
        return fail(GDN_UNAVAILABLE, "device: ", device_name(request.device),
                    " has no kernel for gdn_", operation.name);
      }
      for (const Choice& choice : route.choices()) make_room_for(choice, plan);
      plan.routes[operation.id][trees ? 1 : 0] = route;
    }
  }
  return GDN_OK;
}

gdn_status describe(const Kernel& kernel, const char* reason, bool available,
                    gdn_kernel_info* info) {
  constexpr const char* kAlgorithms[] = {"chunked", "recurrent", "reference"};
  if (!check_struct("info", info, sizeof(gdn_kernel_info))) return GDN_INVALID_ARGUMENT;
  write_back(gdn_kernel_info{0, kernel.name, kAlgorithms[static_cast<int>(kernel.algorithm)],
                             reason, kernel.backend->device, available ? 1 : 0},
             info);
  return GDN_OK;
}

}  // namespace

gdn_status check_served(const gdn_plan& plan, const Operation& operation) {
  if (!plan.route(operation.id, false).choices().empty()) return GDN_OK;
  return fail(GDN_UNSUPPORTED, "plan: found device ", device_name(plan.backend->device),
              ", expected cpu for gdn_", operation.name);
}

}  // namespace gdn

gdn_status gdn_plan_create(const gdn_config* config, gdn_plan** plan) {
  using namespace gdn;
  if (!check_not_null("plan", plan)) return GDN_INVALID_ARGUMENT;
  *plan = nullptr;
  gdn_config spare;
  config = complete("config", config, spare);
  gdn_plan chosen;
  if (config == nullptr || !resolve_config(*config, chosen.options)) return GDN_INVALID_ARGUMENT;
  if (const gdn_status status = choose_kernels(*config, chosen); status != GDN_OK) return status;
  *plan = new (std::nothrow) gdn_plan(chosen);
  return *plan != nullptr ? GDN_OK : fail(GDN_OUT_OF_MEMORY, "plan: out of memory");
}

void gdn_plan_destroy(gdn_plan* plan) { delete plan; }

int32_t gdn_kernel_count() { return static_cast<int32_t>(gdn::all_kernels().size()); }

gdn_status gdn_kernel_at(int32_t index, gdn_kernel_info* info) {
  using namespace gdn;
  if (!check_range("index", index, 0, gdn_kernel_count() - 1)) return GDN_INVALID_ARGUMENT;
  const Kernel& kernel = all_kernels()[index];
  const char* why = kernel.backend->why_unavailable();
  return describe(kernel, why != nullptr ? why : "", why == nullptr, info);
}

gdn_status gdn_kernel_for(const gdn_plan* plan, int64_t length, gdn_kernel_info* info) {
  return gdn_kernel_for_operation(plan, GDN_OPERATION_RUN, length, 0, info);
}

gdn_status gdn_kernel_for_operation(const gdn_plan* plan, int32_t operation, int64_t length,
                                    int32_t tree, gdn_kernel_info* info) {
  using namespace gdn;
  if (!check_not_null("plan", plan) ||
      !check_range("operation", operation, 0, kOperationCount - 1) ||
      !check_range("length", length, 0, INT64_MAX) || !check_range("tree", tree, 0, 1)) {
    return GDN_INVALID_ARGUMENT;
  }
  if (const gdn_status status = check_served(*plan, kOperations[operation]); status != GDN_OK) {
    return status;
  }
  const Choice& choice = plan->route(kOperations[operation].id, tree != 0).choice_for(length);
  return describe(*choice.kernel, choice.reason, true, info);
}
