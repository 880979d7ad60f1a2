// Plans and their choice of kernels.
#include "api/plan.hpp"

#include <cstdlib>
#include <new>

#include "api/config.hpp"
#include "api/registry.hpp"
#include "api/structs.hpp"

namespace gdn {
namespace {

constexpr const char* kKernelVariable = "GDNKIT_KERNEL";

gdn_status force(const Kernel& kernel, const char* argument, const char* reason, gdn_device device,
                 gdn_plan& plan) {
  if (kernel.backend->device != device) {
    return fail(GDN_UNSUPPORTED, argument, ": found ", kernel.name, ", which runs on ",
                device_name(kernel.backend->device), ", expected a kernel of device ",
                device_name(device));
  }
  if (const char* why = kernel.backend->why_unavailable()) {
    return fail(GDN_UNAVAILABLE, argument, ": ", kernel.name, " is unavailable: ", why);
  }
  if (const char* why = kernel.why_unsupported(plan.options)) {
    return fail(GDN_UNSUPPORTED, argument, ": ", kernel.name, " cannot serve this plan: ", why);
  }
  plan.backend = kernel.backend;
  plan.dispatch = {kernel.algorithm == Algorithm::kChunked ? 0 : Dispatch::kNever};
  plan.chunked = plan.unchunked = {&kernel, reason};
  return GDN_OK;
}

gdn_status choose_backend(gdn_device device, gdn_plan& plan) {
  const char* why = device == GDN_DEVICE_EMULATOR ? "this library does not hold the emulator"
                                                  : "this build has no kernels for it";
  for (int index = 0; index < kernel_count(); ++index) {
    const Backend* backend = kernel_at(index).backend;
    if (backend->device != device) continue;
    why = backend->why_unavailable();
    if (why == nullptr) {
      plan.backend = backend;
      return GDN_OK;
    }
  }
  return fail(GDN_UNAVAILABLE, "device: ", device_name(device), " is unavailable: ", why);
}

void choose_algorithms(gdn_plan& plan) {
  plan.unchunked.reason = "the best kernel that this machine can run";
  for (int index = 0; index < kernel_count(); ++index) {
    const Kernel& kernel = kernel_at(index);
    if (kernel.backend != plan.backend) continue;
    if (kernel.algorithm != Algorithm::kChunked) {
      plan.unchunked.kernel = &kernel;
    } else if (const char* why = kernel.why_unsupported(plan.options)) {
      plan.unchunked.reason = why;
    } else {
      plan.dispatch = {plan.backend->chunked_from(plan.options)};
      plan.chunked = {&kernel, "the sequence is long enough for chunks to be faster"};
      plan.unchunked.reason = "the sequence is too short for chunks to be faster";
    }
  }
}

gdn_status choose_kernels(const gdn_config& config, gdn_plan& plan) {
  const auto device = static_cast<gdn_device>(config.device);
  const Kernel* by_config = nullptr;
  const Kernel* by_variable = nullptr;
  if (!find_kernel("kernel", config.kernel, by_config) ||
      !find_kernel(kKernelVariable, std::getenv(kKernelVariable), by_variable)) {
    return GDN_INVALID_ARGUMENT;
  }
  if (by_config != nullptr) return force(*by_config, "kernel", "forced by name", device, plan);
  if (by_variable != nullptr && by_variable->backend->device == device) {
    return force(*by_variable, kKernelVariable, "forced by GDNKIT_KERNEL", device, plan);
  }
  const gdn_status status = choose_backend(device, plan);
  if (status == GDN_OK) choose_algorithms(plan);
  return status;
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

int32_t gdn_kernel_count() { return gdn::kernel_count(); }

gdn_status gdn_kernel_at(int32_t index, gdn_kernel_info* info) {
  using namespace gdn;
  if (!check_range("index", index, 0, kernel_count() - 1)) return GDN_INVALID_ARGUMENT;
  const Kernel& kernel = kernel_at(index);
  const char* why = kernel.backend->why_unavailable();
  return describe(kernel, why != nullptr ? why : "", why == nullptr, info);
}

gdn_status gdn_kernel_for(const gdn_plan* plan, int64_t length, gdn_kernel_info* info) {
  using namespace gdn;
  if (!check_not_null("plan", plan) || !check_range("length", length, 0, INT64_MAX)) {
    return GDN_INVALID_ARGUMENT;
  }
  const bool chunked = plan->chunked.kernel != nullptr && plan->dispatch.is_chunked(length);
  const gdn_plan::Choice& choice = chunked ? plan->chunked : plan->unchunked;
  return describe(*choice.kernel, choice.reason, true, info);
}
