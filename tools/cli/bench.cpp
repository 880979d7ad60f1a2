#include <cstdio>

#include "bench/machine.hpp"
#include "bench/measure.hpp"
#include "bench/tuning.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"
#include "harness/system/process.hpp"

namespace cli {
namespace {

using bench::Measurement;
using std::int64_t;

bench::Request request_from(const Arguments& arguments) {
  const Target target(arguments);
  bench::Request request;
  request.workloads = arguments.workloads;
  if (!target.kernels.empty()) request.kernels = target.kernels;
  request.tokens = arguments.tokens;
  request.batch = arguments.batch;
  if (!arguments.states.empty()) request.cold_states = arguments.states == "cold";
  for (const gdn_dtype dtype : {GDN_F32, GDN_BF16, GDN_F16}) {
    if (arguments.dtype == harness::dtype_name(dtype)) request.dtype = dtype;
  }
  request.model = arguments.model;
  request.options = target.options;
  request.device = target.device.value_or(GDN_DEVICE_CPU);
  request.threads = target.threads;
  request.seconds = arguments.seconds;
  request.tunings = bench::tunings_of(arguments.tunings);
  if (!arguments.tunings.empty() && request.device == GDN_DEVICE_CPU) {
    throw harness::BadInput("--tune: found the device cpu, expected cuda, hip or emulator");
  }
  return request;
}

const char* limit_name(const Measurement& m) { return m.memory_bound ? "memory" : "multiply-add"; }

int64_t state_per_node_bytes(const bench::Job& job) {
  return job.batch() * job.tokens() * job.state_floats() * int64_t{sizeof(float)};
}

Record to_record(const bench::Limits& limits) {
  return {{"peak_gflops", limits.peak_gflops},
          {"memory_gb_s", limits.memory_gb_s},
          {"threads", limits.threads}};
}

Record to_record(const Measurement& m) {
  Record record = {{"workload", m.job.workload->name},
                   {"threads", m.limits.threads},
                   {"kernel", m.kernel},
                   {"us_per_token_head", m.us_per_token_head},
                   {"fraction_of_limit", m.fraction_of_limit},
                   {"limit", limit_name(m)},
                   {"batch", m.job.batch()},
                   {"tokens", m.job.tokens()},
                   {"dtype", harness::dtype_name(m.job.recipe.dtype)},
                   {"states", m.job.cold_states ? "cold" : "hot"},
                   {"us_per_call", m.us_per_call},
                   {"slot_bytes", static_cast<int64_t>(m.job.slot_bytes)},
                   {"state_traffic_bytes", m.job.state_traffic()},
                   {"workspace_bytes", static_cast<int64_t>(m.workspace_bytes)}};
  if (m.launches) record.emplace_back("launches", *m.launches);
  if (!m.job.tuning.empty()) record.emplace_back("tuning", m.job.tuning);
  if (m.times_baseline) {
    record.emplace_back("baseline", m.job.workload->baseline);
    record.emplace_back("times_baseline", m.times_baseline);
  }
  if (m.journal_bytes > 0) {
    record.emplace_back("journal_bytes", static_cast<int64_t>(m.journal_bytes));
    record.emplace_back("state_per_node_bytes", state_per_node_bytes(m.job));
  }
  return record;
}

void print_as_json(const bench::Request& request, const bench::Report& report) {
  const harness::Model model = bench::model_for(request);
  Record fields = to_record(report.limits.back());
  fields.insert(fields.end(), {{"device", harness::device_name(request.device)},
                               {"model", model.name},
                               {"key_heads", model.key_heads},
                               {"value_heads", model.value_heads},
                               {"key_dim", model.key_dim},
                               {"value_dim", model.value_dim},
                               {"pool_bytes", static_cast<int64_t>(report.pool_bytes)}});
  std::vector<Record> limits;
  std::vector<Record> results;
  for (const bench::Limits& each : report.limits) limits.push_back(to_record(each));
  for (const Measurement& m : report.measurements) results.push_back(to_record(m));
  print_json(fields, {{"limits", limits}, {"results", results}});
}

Row to_row(const Measurement& m) {
  Row row = {
      m.job.workload->name,
      std::to_string(m.job.batch()) + " x " + std::to_string(m.job.tokens()),
      m.kernel,
      format("%.1f", m.us_per_call),
      format("%#.3g", m.us_per_token_head),
      format("%.0f%%", 100 * m.fraction_of_limit),
      limit_name(m),
      m.times_baseline ? format("%.2f x ", *m.times_baseline) + m.job.workload->baseline : ""};
  if (m.launches) row.push_back(std::to_string(*m.launches));
  if (!m.job.tuning.empty()) row.push_back(m.job.tuning);
  return row;
}

void print_as_tables(const bench::Request& request, const bench::Report& report) {
  std::printf("%s, on %s\n", bench::describe(bench::model_for(request)).c_str(),
              harness::device_name(request.device));
  const size_t pool_mib = report.pool_bytes >> 20;
  for (const bench::Limits& limits : report.limits) {
    if (limits.peak_gflops) {
      std::printf("\n%d thread%s: %.0f GFLOP/s with %s, %.1f GB/s in place over %zu MiB\n",
                  limits.threads, limits.threads == 1 ? "" : "s", *limits.peak_gflops,
                  bench::widest_vectors(), limits.memory_gb_s, pool_mib);
    } else {
      std::printf("\nCopy bandwidth: %.1f GB/s within %zu MiB\n", limits.memory_gb_s, pool_mib);
    }
    std::vector<Row> rows = {
        {"workload", "tokens", "kernel", "us/call", "us/token/head", "of", "limit", "per token"}};
    if (request.device != GDN_DEVICE_CPU) rows[0].emplace_back("launches");
    if (!request.tunings.front().empty()) rows[0].emplace_back("tuning");
    for (const Measurement& m : report.measurements) {
      if (m.limits.threads == limits.threads) rows.push_back(to_row(m));
    }
    print_table("lrlrrrllrl", rows);
  }
  for (const Measurement& m : report.measurements) {
    if (m.job.workload->name != "decode-compact") continue;
    const auto plain = static_cast<double>(m.job.state_floats() * sizeof(float));
    std::printf(
        "\nAn int16 slot takes %.2f of an fp32 state's bytes, and a step moves %.2f as many.\n",
        static_cast<double>(m.job.slot_bytes) / plain, m.job.state_traffic() / (2 * plain));
    break;
  }
  for (const Measurement& m : report.measurements) {
    if (m.job.workload->name != "verify-tree") continue;
    const auto journal = static_cast<double>(m.journal_bytes);
    const auto states = static_cast<double>(state_per_node_bytes(m.job));
    std::printf("\nThe journal takes %.0f KiB; a state per node takes %.0f KiB, %.0f times that.\n",
                journal / 1024, states / 1024, states / journal);
    break;
  }
}

}  // namespace

ExitStatus benchmark(const Arguments& arguments) {
  const bench::Request request = request_from(arguments);
  if (harness::errors_go_to_a_terminal()) std::fputs("Measuring...\n", stderr);
  const bench::Report report = bench::measure(request);
  arguments.json ? print_as_json(request, report) : print_as_tables(request, report);
  return kFine;
}

std::string benchmark_choices() {
  std::string text = "Workloads:\n";
  for (const bench::Workload& workload : bench::workloads()) {
    text += format("  %-22s%s\n", workload.name.c_str(), workload.about.c_str());
  }
  text += "\nFor --tune:\n" + bench::describe_tuning_choices();
  text += "\nModels, the first being the default:";
  for (const harness::Model& model : harness::models()) text += "\n  " + bench::describe(model);
  return text;
}

}  // namespace cli
