#include <cstdio>

#include "bench/machine.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"

namespace cli {
namespace {

// Why no kernel of the device can run, or "".
std::string why_unavailable(gdn_device device) {
  std::string reason = "not in this build";
  for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
    if (kernel.device != device) continue;
    if (kernel.available != 0) return "";
    reason = kernel.reason;
  }
  return reason;
}

std::string availability(bool available, const std::string& reason) {
  return available ? "yes" : "no: " + reason;
}

// The CPU's kernel for a long prompt, and the reason.
Row choice_for_a_prompt(const char* precision) try {
  gdnkit::Config config;
  config.key_heads = config.value_heads = 1;
  config.key_dim = config.value_dim = 128;
  config.set("precision", precision);
  const gdnkit::KernelInfo chosen = gdnkit::Plan(config).kernel_for(2048);
  return {precision, chosen.name, chosen.reason};
} catch (const gdnkit::Error& forced_kernels_refusal) {
  return {precision, "none", forced_kernels_refusal.what()};
}

}  // namespace

ExitStatus info(const Arguments& arguments) {
  const Target target(arguments);

  std::vector<Record> devices;
  std::vector<Row> device_rows = {{"device", "available"}};
  for (const gdn_device device :
       {GDN_DEVICE_CPU, GDN_DEVICE_CUDA, GDN_DEVICE_HIP, GDN_DEVICE_EMULATOR}) {
    const std::string name = harness::device_name(device);
    const std::string reason = why_unavailable(device);
    devices.push_back({{"name", name}, {"available", reason.empty()}, {"reason", reason}});
    device_rows.push_back({name, availability(reason.empty(), reason)});
  }
  device_rows[1][1] +=
      format(": %s, %d threads", bench::widest_vectors(), bench::default_threads());

  std::vector<Record> kernels;
  std::vector<Row> kernel_rows = {{"kernel", "device", "algorithm", "available"}};
  for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
    const char* const device = harness::device_name(static_cast<gdn_device>(kernel.device));
    const bool available = kernel.available != 0;
    kernels.push_back({{"name", kernel.name},
                       {"device", device},
                       {"algorithm", kernel.algorithm},
                       {"available", available},
                       {"reason", kernel.reason}});
    kernel_rows.push_back(
        {kernel.name, device, kernel.algorithm, availability(available, kernel.reason)});
  }

  std::vector<Record> choices;
  std::vector<Row> choice_rows = {{"precision", "a prompt on the CPU", "why"}};
  for (const char* precision : {"precise", "fast", "reproducible"}) {
    const Row& row = choice_rows.emplace_back(choice_for_a_prompt(precision));
    choices.push_back({{"precision", row[0]}, {"kernel", row[1]}, {"reason", row[2]}});
  }

  if (arguments.json) {
    print_json({{"version", gdn_version()}},
               {{"devices", devices}, {"kernels", kernels}, {"choices", choices}});
    return kFine;
  }
  std::printf("gdnkit %s\n\n", gdn_version());
  print_table("ll", device_rows);
  std::puts("");
  print_table("llll", kernel_rows);
  std::puts("");
  print_table("lll", choice_rows);
  if (!target.kernels.empty()) {
    std::printf("\nGDNKIT_KERNEL forces %s.\n", target.kernels.front().c_str());
  }
  return kFine;
}

}  // namespace cli
