// Runs a case on any device, through the public API. The library's refusals, and faults that a GPU
// reports in its status word, are thrown as gdnkit::Error.
#pragma once

#include "harness/cases/case.hpp"
#include "harness/cases/operands.hpp"
#include "harness/runner/device.hpp"
#include "harness/runner/placement.hpp"

namespace harness {

struct Settings {
  std::string kernel;                      // empty: the library chooses
  std::optional<gdn_device> device;        // default: the kernel's, else the CPU
  std::optional<gdn_precision> precision;  // default: the case's
  int threads = 0;                         // as in gdn_context
  Placement placement;
};

struct Result {
  Tensors outputs;                   // dense, in the types they were stored in
  std::vector<std::string> kernels;  // those that ran, each once
  gdn_device device = GDN_DEVICE_CPU;
  gdn_precision precision = GDN_PRECISION_PRECISE;

  [[nodiscard]] const Tensor& operator[](const std::string& name) const { return outputs.at(name); }
};

// A case with its plan and its buffers on the device, ready to run many times. It keeps no
// reference to the case, and does not look at index values: those are for the library to refuse.
class Runner {
 public:
  Runner(const Case& c, const Settings& settings);
  Runner(Runner&&) noexcept;
  ~Runner();

  // gdn_run, or gdn_verify and gdn_commit if the case has last_accepted; before that gdn_backward
  // if it has gradients. It allocates nothing and does not wait for a GPU.
  void launch() const;
  // Waits for the device and throws if it reported a fault, naming the argument.
  void finish() const;
  // Finishes, then reads the outputs back.
  [[nodiscard]] Result result() const;

  // Replaces the values of an input, whose shape stays. Not for initial states and histories.
  void upload(const std::string& input, const Tensor& values);
  // One more input, or an output of [T, heads, dim], for the caller to put into call().
  gdn_view add_input(const std::string& name, const Tensor& values);
  gdn_view add_output(const std::string& name, int64_t heads, int64_t dim);
  // Allocates a new workspace, of just the size that call() and context() need now.
  void resize_workspace();

  // In a guarded placement, check_untouched throws if any byte outside the workspace has changed
  // since the buffers were filled, or since checkpoint().
  void checkpoint();
  void check_untouched() const;

  [[nodiscard]] std::vector<std::string> kernels() const;
  [[nodiscard]] const gdnkit::Plan& plan() const;
  [[nodiscard]] Device& device() const;
  [[nodiscard]] const Slots& slots() const;
  // Open to changes, for calls that a case cannot express.
  [[nodiscard]] gdnkit::Call& call() const;
  [[nodiscard]] gdnkit::Context& context() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Result compute(const Case& c, const Settings& settings = {});

// The case's config, with the kernel, device and precision of `settings`, which must outlive it.
gdnkit::Config configure(const Case& c, const Settings& settings);

// The outputs of the fp64 reference.
Tensors reference(const Case& c);
// The answers that the case carries, and the reference's for the outputs it has none for.
Tensors answers(const Case& c);

// Why `settings` cannot compute the case (an unsupported plan, a missing device, a tree or
// gradients that the named kernel leaves to another), or "".
std::string why_unsupported(const Case& c, const Settings& settings);

}  // namespace harness
