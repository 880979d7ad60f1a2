// The command line of `gdnkit`.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdio>
#include <gdnkit/gdn.hpp>
#include <new>
#include <string_view>

#include "cli/commands.hpp"
#include "harness/system/process.hpp"

#ifdef __MINGW32__
extern "C" {
int _dowildcard = -1;  // Windows' shells leave it to the program to expand *.safetensors
}
#endif

namespace {

using cli::Arguments;

// An option that may be repeated, and takes one word each time so that none swallows a case.
template <class T>
CLI::Option* add_list(CLI::App& app, const char* name, std::vector<T>& list, const char* help) {
  return app.add_option(name, list, help)->allow_extra_args(false);
}

void add_json(CLI::App& app, Arguments& arguments) {
  app.add_flag("--json", arguments.json, "Print JSON");
}

CLI::Option* add_kernel(CLI::App& app, Arguments& arguments, const char* help) {
  app.add_option("--device", arguments.device, "Default: the kernel's device, else cpu")
      ->type_name("cpu|cuda|hip|emulator");
  app.add_option("--threads", arguments.threads, "CPU threads")
      ->check(CLI::Range(1, int{GDN_MAX_THREADS}));
  return add_list(app, "--kernel", arguments.kernels, help)->type_name("NAME");
}

void add_options(CLI::App& app, Arguments& arguments) {
  app.add_option("--precision", arguments.precision, "Default: the case's, else precise")
      ->type_name("precise|fast|reproducible");
  add_list(app, "--set", arguments.assignments, "Set an option, as in head_map=tiled; repeatable")
      ->type_name("OPTION=VALUE");
}

void add_run(CLI::App& app, Arguments& arguments) {
  app.add_option("CASE", arguments.cases, "A case file (safetensors)")->required()->expected(1);
  app.add_option("-o,--output", arguments.output, "The safetensors file to write")
      ->required()
      ->type_name("OUT");
  add_kernel(app, arguments, "Force a kernel; default: GDNKIT_KERNEL, else the fastest")
      ->expected(1);
  add_options(app, arguments);
}

void add_check(CLI::App& app, Arguments& arguments) {
  app.add_option("CASE", arguments.cases, "Case files; default: a built-in set");
  app.add_option("--against", arguments.against,
                 "Check another implementation's outputs for one CASE, and diagnose them")
      ->type_name("THEIRS");
  app.add_option("--tolerance", arguments.tolerance, "Allow this much error")
      ->check(CLI::Range(0.0, 1e9).description(""));
  add_kernel(app, arguments, "Check only these kernels; repeatable")->delimiter(',');
  app.get_option("--device")->description("Check only this device's kernels");
  add_options(app, arguments);
  add_json(app, arguments);
}

void add_bench(CLI::App& app, Arguments& arguments) {
  const CLI::Validator count = CLI::Range(std::int64_t{1}, std::int64_t{1} << 40).description("");
  add_list(app, "--workload", arguments.workloads, "Default: all; repeatable")
      ->delimiter(',')
      ->type_name("W");
  app.add_option("--model", arguments.model, "Whose heads and options to use")->type_name("M");
  add_kernel(app, arguments, "Force a kernel; repeatable, to compare")->delimiter(',');
  app.get_option("--threads")->description("CPU threads; default: one, then all");
  add_options(app, arguments);
  add_list(app, "--tokens", arguments.tokens, "Tokens a sequence; repeatable, to compare")
      ->delimiter(',')
      ->check(count);
  app.add_option("--batch", arguments.batch, "Sequences a call")->check(count);
  app.add_option("--states", arguments.states, "In cache or not; default: hot for prefill only")
      ->check(CLI::IsMember({"hot", "cold"}));
  app.add_option("--dtype", arguments.dtype, "Of inputs and o; default: f32, on a GPU bf16")
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  app.add_option("--seconds", arguments.seconds, "How long to measure at each thread count")
      ->check(CLI::Range(0.0, 86400.0).description(""));
  add_list(app, "--tune", arguments.tunings, "Override or sweep a GPU's tuning; repeatable")
      ->type_name("NAME=VALUE[,VALUE...]");
  add_json(app, arguments);
  app.footer(cli::benchmark_choices());
}

void add_llama(CLI::App& app, Arguments& arguments) {
  app.add_option("--precision", arguments.precision, "Default: GDNKIT_GGML_PRECISION, else precise")
      ->check(CLI::IsMember({"precise", "fast"}));
  app.add_option("COMMAND", "A llama.cpp program; all that follows goes to it")
      ->type_name("[ARG...]");
  app.footer("The exit status is the program's, or 2 if it cannot be started.");
}

// Where the COMMAND of `gdnkit llama` starts, else argc. The parser must not see what follows.
int start_of_command(int argc, char** argv) {
  if (argc < 2 || std::string_view(argv[1]) != "llama") return argc;
  int next = 2;
  while (next < argc && argv[next][0] == '-') {
    const std::string_view option = argv[next++];
    if (option == "--") break;
    if (option == "--precision") ++next;
  }
  return std::min(next, argc);
}

int parse_and_run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Gated DeltaNet kernels: compute, check and time them.", "gdnkit");
  app.set_version_flag("--version", std::string("gdnkit ") + gdn_version());
  app.require_subcommand(0, 1);

  CLI::App& info = *app.add_subcommand("info", "List the devices and kernels");
  add_json(info, arguments);
  CLI::App& run = *app.add_subcommand("run", "Compute a case file");
  add_run(run, arguments);
  CLI::App& check = *app.add_subcommand("check", "Check the kernels, or another implementation");
  add_check(check, arguments);
  CLI::App& bench = *app.add_subcommand("bench", "Time the kernels beside the machine's limits");
  add_bench(bench, arguments);
  CLI::App& demo = *app.add_subcommand("demo", "Take a layer through the life of a request");
  add_kernel(demo, arguments, "Force a kernel")->expected(1);
  CLI::App& llama = *app.add_subcommand("llama", "Run a llama.cpp program with gdnkit's kernels");
  add_llama(llama, arguments);
  app.footer("Exit status: 0 fine, 1 a check failed, 2 bad input or usage, 3 a kernel faulted.");

  const int own_words = start_of_command(argc, argv);
  arguments.command.assign(argv + own_words, argv + argc);
  try {
    app.parse(own_words, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? cli::kFine : cli::kBadInput;
  }
  if (info) return cli::info(arguments);
  if (run) return cli::run(arguments);
  if (check)
    return check.count("--against") > 0 ? cli::check_against(arguments) : cli::check(arguments);
  if (bench) return cli::benchmark(arguments);
  if (demo) return cli::demo(arguments);
  if (llama) return cli::llama(arguments);
  std::fputs(app.help().c_str(), stderr);
  return cli::kBadInput;
}

}  // namespace

int main(int argc, char** argv) {
  harness::print_utf8();
  try {
    const int status = parse_and_run(argc, argv);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    std::perror("gdnkit: standard output");
  } catch (const std::bad_alloc&) {
    std::fputs("gdnkit: out of memory\n", stderr);
  } catch (const gdnkit::Error& error) {
    std::fprintf(stderr, "gdnkit: %s\n", error.what());
    if (error.status() == GDN_DEVICE_ERROR) return cli::kDeviceError;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gdnkit: %s\n", error.what());
  }
  return cli::kBadInput;
}
