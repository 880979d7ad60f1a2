#include <cstdio>

#include "cli/output.hpp"
#include "cli/target.hpp"
#include "harness/cases/case_file.hpp"
#include "harness/system/files.hpp"

namespace cli {

ExitStatus run(const Arguments& arguments) {
  const Target target(arguments);
  const std::string& path = arguments.cases.front();
  if (harness::is_same_file(path, arguments.output)) {
    throw harness::BadInput("--output: " + arguments.output + " is the case itself");
  }

  harness::Result result =
      harness::compute(harness::read_case(path, target.options), target.settings());
  std::vector<std::string> outputs;
  for (const auto& [name, tensor] : result.outputs) {
    outputs.push_back(name + " " + harness::to_string(tensor.shape()));
  }
  const std::string kernels = join(result.kernels, ",");
  harness::write_safetensors(arguments.output, {std::move(result.outputs), {{"kernel", kernels}}});
  if (harness::is_standard_output(arguments.output))
    return kFine;  // it would become part of the file
  std::printf("%s: %s, by %s\n", arguments.output.c_str(), join(outputs).c_str(), kernels.c_str());
  return kFine;
}

}  // namespace cli
