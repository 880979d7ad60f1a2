#include "harness/runner/runner.hpp"

#include <algorithm>

#include "harness/cases/spelling.hpp"
#include "harness/runner/binding.hpp"

namespace harness {
namespace {

gdn_device device_of(const Settings& settings) {
  if (settings.device) return *settings.device;
  for (const gdnkit::KernelInfo& kernel : gdnkit::kernels()) {
    if (settings.kernel == kernel.name) return static_cast<gdn_device>(kernel.device);
  }
  return GDN_DEVICE_CPU;
}

// In the order of gdn_fault's bits.
std::string faulty_arguments(std::int32_t word) {
  std::vector<std::string> names;
  for (const char* name : {"cu_seqlens", "read_slots", "write_slots", "snapshot_at",
                           "snapshot_slots", "parent_ids", "last_accepted", "journal"}) {
    if ((word & 1) != 0) names.emplace_back(name);
    word >>= 1;
  }
  if (word != 0) names.emplace_back("an unknown argument");
  return join(names);
}

gdnkit::KernelInfo kernel_for(const gdnkit::Plan& plan, const Case& c, int64_t length) {
  if (c.has_gradients()) return plan.kernel_for_operation(GDN_OPERATION_BACKWARD, 0, false);
  const gdn_operation operation = c.has("last_accepted") ? GDN_OPERATION_VERIFY : GDN_OPERATION_RUN;
  return plan.kernel_for_operation(operation, std::max<int64_t>(length, 0), c.has("parent_ids"));
}

std::vector<std::string> kernels_for(const gdnkit::Plan& plan, const Case& c) {
  std::vector<std::string> names;
  for (const int64_t length : c.lengths()) {
    if (length <= 0) continue;
    const char* name = kernel_for(plan, c, length).name;
    if (std::count(names.begin(), names.end(), name) == 0) names.emplace_back(name);
  }
  if (names.empty()) names.emplace_back(kernel_for(plan, c, 0).name);
  return names;
}

}  // namespace

gdnkit::Config configure(const Case& c, const Settings& settings) {
  gdnkit::Config config = c.config();
  config.device = device_of(settings);
  if (settings.precision) config.precision = *settings.precision;
  if (!settings.kernel.empty()) config.kernel = settings.kernel.c_str();
  return config;
}

struct Runner::State {
  State(const Case& c, const Settings& settings, const gdn_config& config)
      : device_kind(static_cast<gdn_device>(config.device)),
        precision(static_cast<gdn_precision>(config.precision)),
        commits(c.has("last_accepted")),
        differentiates(c.has_gradients()),
        plan(config),
        kernels(kernels_for(plan, c)),
        device(device_for(device_kind)),
        binding(c, plan, device, settings.placement) {}

  std::byte* allocate(const char* name, size_t bytes) {
    return scratch.emplace_back(binding.allocate(name, bytes)).data();
  }

  void clear_status() const {
    const std::int32_t zero = 0;
    device.upload(context.status_word, &zero, sizeof zero);
  }

  gdn_device device_kind;
  gdn_precision precision;
  bool commits, differentiates;
  gdnkit::Plan plan;
  std::vector<std::string> kernels;
  Device& device;
  Binding binding;
  std::vector<Buffer> scratch;
  gdnkit::Context context;
};

Runner::Runner(const Case& c, const Settings& settings)
    : state_(std::make_unique<State>(c, settings, configure(c, settings))) {
  context().threads = settings.threads;
  if (state_->commits) {
    call().journal_bytes = plan().journal_size(gdnkit::Limits().cover(call()));
    // Whole units of 16 keep its start aligned when its end meets a guard page.
    call().journal = state_->allocate("the journal", (call().journal_bytes + 15) / 16 * 16);
  }
  resize_workspace();
  if (state_->device_kind == GDN_DEVICE_CPU) return;
  context().stream = device().stream();
  context().status_word =
      reinterpret_cast<std::int32_t*>(state_->allocate("the status word", sizeof(std::int32_t)));
  state_->clear_status();
}

Runner::Runner(Runner&&) noexcept = default;
Runner::~Runner() = default;

void Runner::launch() const {
  if (state_->differentiates) plan().backward(call(), context());  // while a pool is as it was
  if (!state_->commits) return plan().run(call(), context());
  plan().verify(call(), context());
  plan().commit(call(), context());
}

void Runner::finish() const {
  device().synchronize();
  if (context().status_word == nullptr) return;
  std::int32_t word = 0;
  device().download(&word, context().status_word, sizeof word);
  if (word == 0) return;
  state_->clear_status();
  throw gdnkit::Error(GDN_INVALID_ARGUMENT,
                      "the device skipped a sequence over a bad " + faulty_arguments(word));
}

Result Runner::result() const {
  finish();
  state_->binding.check(true);
  return {state_->binding.download(), kernels(), state_->device_kind, state_->precision};
}

void Runner::upload(const std::string& input, const Tensor& values) {
  state_->binding.upload(input, values);
}

void Runner::resize_workspace() {
  gdnkit::Limits limits;
  limits.threads = context().threads;
  limits.max_seqlen = 1;  // which cover() raises, and would leave unbounded if it were 0
  context().workspace_bytes = plan().workspace_size(limits.cover(call()));
  context().workspace = state_->allocate("the workspace", context().workspace_bytes);
}

gdn_view Runner::add_input(const std::string& name, const Tensor& values) {
  return state_->binding.add_input(name, values);
}

gdn_view Runner::add_output(const std::string& name, int64_t heads, int64_t dim) {
  return state_->binding.add_output(name, heads, dim);
}

void Runner::checkpoint() { state_->binding.checkpoint(); }
void Runner::check_untouched() const { state_->binding.check(false); }

std::vector<std::string> Runner::kernels() const { return state_->kernels; }

const gdnkit::Plan& Runner::plan() const { return state_->plan; }
Device& Runner::device() const { return state_->device; }
const Slots& Runner::slots() const { return state_->binding.slots(); }
gdnkit::Call& Runner::call() const { return state_->binding.call(); }
gdnkit::Context& Runner::context() const { return state_->context; }

Result compute(const Case& c, const Settings& settings) {
  const Runner runner(c, settings);
  runner.launch();
  return runner.result();
}

Tensors reference(const Case& c) {
  Settings settings;
  settings.kernel = "reference";
  settings.precision = GDN_PRECISION_PRECISE;
  return compute(c, settings).outputs;
}

Tensors answers(const Case& c) {
  Tensors all = c.expected;
  if (all.size() < c.output_shapes().size()) all.merge(reference(c));
  return all;
}

std::string why_unsupported(const Case& c, const Settings& settings) {
  const gdnkit::Config config = configure(c, settings);
  try {
    const gdnkit::Plan plan(config);
    for (const int64_t length : c.lengths()) {
      const gdnkit::KernelInfo taken = kernel_for(plan, c, length);
      if (settings.kernel.empty() || settings.kernel == taken.name) continue;
      const std::string what =
          c.has_gradients() ? "gradients" : "a sequence of " + std::to_string(length) + " tokens";
      return "kernel: " + settings.kernel + " leaves " + what + " to " + taken.name + ": " +
             taken.reason;
    }
    return "";
  } catch (const gdnkit::Error& error) {
    if (error.status() != GDN_UNSUPPORTED && error.status() != GDN_UNAVAILABLE) throw;
    return error.what();
  }
}

}  // namespace harness
