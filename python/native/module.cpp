// gdnkit._native: plans and calls, with the GIL released. The public API is written in Python.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cstddef>
#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "operands.hpp"
#include "shutdown.hpp"

namespace gdn::python {
namespace {

using KernelName = std::optional<std::string>;

gdnkit::Config parse_config(const nb::dict& options, const KernelName& kernel) {
  gdnkit::Config config;
  for (const auto [name, value] : options) {
    config.set(nb::cast<std::string>(name), nb::cast<std::string>(value));
  }
  if (kernel) config.kernel = kernel->c_str();
  return config;
}

Device dlpack_device(std::int32_t device, int index) {
  if (device == GDN_DEVICE_CUDA) return {nb::device::cuda::value, index};
  if (device == GDN_DEVICE_HIP) return {nb::device::rocm::value, index};
  return {};
}

nb::tuple kernel_fields(const gdn_kernel_info& info) {
  const char* device = info.device == GDN_DEVICE_CUDA       ? "cuda"
                       : info.device == GDN_DEVICE_HIP      ? "hip"
                       : info.device == GDN_DEVICE_EMULATOR ? "emulator"
                                                            : "cpu";
  return nb::make_tuple(info.name, device, info.algorithm, info.available != 0, info.reason);
}

// One workspace for each Python thread, kept between calls.
void* thread_workspace(std::size_t bytes) {
  thread_local std::unique_ptr<std::byte[]> workspace;
  thread_local std::size_t capacity = 0;
  if (capacity < bytes) {
    // Not cleared, so that only the pages in use take memory.
    workspace.reset(new std::byte[bytes]);
    capacity = bytes;
  }
  return workspace.get();
}

void* address(nb::handle integer) { return PyLong_AsVoidPtr(nb::cast<nb::int_>(integer).ptr()); }

class Plan {
 public:
  Plan(const nb::dict& options, const KernelName& kernel, int device_index)
      : Plan(parse_config(options, kernel), device_index) {}

  [[nodiscard]] nb::tuple kernel_for(std::int64_t length, const std::string& operation,
                                     bool tree) const {
    std::string names;
    for (const Operation& each : kOperations) {
      if (operation == each.name)
        return kernel_fields(plan_.kernel_for_operation(each.id, length, tree));
      names.append(names.empty() ? "" : ", ").append(each.name);
    }
    refuse(PyExc_ValueError, "operation", "found '" + operation + "', expected one of " + names);
  }

  [[nodiscard]] std::size_t journal_size(std::int64_t tokens, std::int64_t sequences) const {
    gdnkit::Limits limits;
    limits.tokens = tokens;
    limits.sequences = sequences;
    limits.drafts = 1;
    return plan_.journal_size(limits);
  }

  [[nodiscard]] std::size_t slot_size(bool int16, std::int32_t deferred) const {
    return plan_.slot_size(int16 ? GDN_STORAGE_INT16 : GDN_STORAGE_FLOAT32, deferred);
  }

  // `launch` is None on the CPU. On a GPU it takes a workspace size, and returns the addresses of
  // the workspace, the stream and the status word.
  void call(const Operation& operation, const nb::dict& arrays, int threads,
            nb::handle launch) const {
    keep_this_thread_at_shutdown();
    const Operands operands(plan_, device_, arrays);
    gdnkit::Limits limits;
    limits.max_seqlen = 1;  // the default, 0, would stay unbounded
    limits.cover(operands.call());
    limits.threads = threads != 0 ? threads : operands.torch_threads();

    gdnkit::Context context;
    context.threads = limits.threads;
    context.workspace_bytes = plan_.workspace_size(limits);
    if (launch.is_none()) {
      context.workspace = thread_workspace(context.workspace_bytes);
    } else {
      const auto addresses =
          nb::cast<nb::tuple>(call_python(launch, nb::int_(context.workspace_bytes)));
      context.workspace = address(addresses[0]);
      context.stream = address(addresses[1]);
      context.status_word = static_cast<std::int32_t*>(address(addresses[2]));
    }

    {
      const nb::gil_scoped_release unlocked;
      gdnkit::check(operation.function(plan_.get(), &operands.call(), &context));
    }
    operands.mark_outputs_written();
  }

 private:
  Plan(const gdn_config& config, int device_index)
      : plan_(config), device_(dlpack_device(config.device, device_index)) {}

  gdnkit::Plan plan_;
  Device device_;
};

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const gdnkit::Error& error) {
    PyObject* type = error.status() == GDN_DEVICE_ERROR    ? PyExc_RuntimeError
                     : error.status() == GDN_OUT_OF_MEMORY ? PyExc_MemoryError
                                                           : PyExc_ValueError;
    PyErr_SetString(type, error.what());
  }
}

// For each name that a call takes: whether it holds indices, whether it is written, and the
// operations that use it.
nb::dict describe_operands() {
  nb::dict all;
  for (const Operand& operand : kOperands) {
    nb::list users;
    for (const Operation& operation : kOperations) {
      if (operation.is_in(operand.used_by)) users.append(operation.name);
    }
    all[operand.fused_name] =
        nb::make_tuple(operand.elements == Elements::kIndices, operand.is_written(), users);
  }
  return all;
}

void define(nb::module_& module) {
  guard_shutdown();
  nb::register_exception_translator(translate);
  nb::set_leak_warnings(false);  // cached plans live until the process ends

  module.attr("MAX_DEFERRED") = int{GDN_MAX_DEFERRED};
  module.def("version", gdn_version);
  module.def("operands", describe_operands);
  module.def("kernels", [] {
    nb::list all;
    for (const gdn_kernel_info& info : gdnkit::kernels()) all.append(kernel_fields(info));
    return all;
  });
  // os.environ takes a microsecond to find that a name is not set.
  module.def("kernel_from_environment", [] {
    const char* name = std::getenv("GDNKIT_KERNEL");
    return nb::bytes(name != nullptr ? name : "");
  });

  nb::class_<Plan> plan(module, "Plan");
  plan.def(nb::init<const nb::dict&, const KernelName&, int>(), nb::arg("options"),
           nb::arg("kernel").none(), nb::arg("device_index"));
  plan.def("kernel_for", &Plan::kernel_for);
  plan.def("journal_size", &Plan::journal_size);
  plan.def("slot_size", &Plan::slot_size);
  for (const Operation& operation : kOperations) {
    const auto call = [&operation](const Plan& self, const nb::dict& arrays, int threads,
                                   nb::handle launch) {
      self.call(operation, arrays, threads, launch);
    };
    plan.def(operation.name, call, nb::arg("arrays"), nb::arg("threads"), nb::arg("launch").none());
  }
}

}  // namespace
}  // namespace gdn::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  gdn::python::define(module);
}
