#include "bench/jobs.hpp"

#include <algorithm>

#include "bench/machine.hpp"

namespace bench {
namespace {

using harness::BadInput;

bool is_gpu(const Request& request) {
  return request.device == GDN_DEVICE_CUDA || request.device == GDN_DEVICE_HIP;
}

int64_t default_tokens(const Request& request, const Workload& workload) {
  if (workload.phase == Phase::kDecode) return 1;
  if (workload.phase == Phase::kDrafts) return workload.drafts;
  if (request.device == GDN_DEVICE_EMULATOR) return 80;
  return is_gpu(request) ? 8192 : 2048;
}

int64_t default_batch(const Request& request, const Workload& workload) {
  if (workload.phase == Phase::kPrefill || !is_gpu(request)) return 1;
  return workload.name == "tree-snapshots" ? 8 : 128;  // either way, 128 states
}

// Of the inputs and outputs, twice over: the case is made on the host and then placed.
double rough_bytes(const harness::Model& model, int64_t batch, int64_t tokens) {
  const double token = 2.0 * model.key_heads * model.key_dim +
                       1.0 * model.value_heads * (2 * model.value_dim + model.key_dim / 2.0);
  const double states = 2.0 * model.value_heads * model.key_dim * model.value_dim;
  return 2.0 * sizeof(float) * static_cast<double>(batch) *
         (static_cast<double>(tokens) * token + states);
}

class JobList {
 public:
  explicit JobList(const Request& request) : request_(request), model_(model_for(request)) {}

  // Returns the job's index. `tokens` is 0 for the default.
  size_t add(const Workload& workload, const std::string& kernel, int64_t tokens,
             const std::string& tuning) {
    const int64_t length = tokens > 0 ? tokens : default_tokens(request_, workload);
    const auto same = std::find_if(jobs_.begin(), jobs_.end(), [&](const Job& job) {
      return job.workload == &workload && job.settings.kernel == kernel && job.tokens() == length &&
             job.tuning == tuning;
    });
    if (same != jobs_.end()) return same - jobs_.begin();

    Job job = make(workload, kernel, length);
    job.tuning = tuning;
    if (!workload.baseline.empty()) {
      const Workload& baseline = find_workload(workload.baseline);
      // A kernel for `fast` alone is compared with the library's choice.
      const std::string base_kernel = why_unsupported(baseline, kernel).empty() ? kernel : "";
      job.baseline =
          add(baseline, base_kernel, baseline.phase == workload.phase ? tokens : 0, tuning);
    }
    jobs_.push_back(job);
    return jobs_.size() - 1;
  }

  [[nodiscard]] std::string why_unsupported(const Workload& workload,
                                            const std::string& kernel) const {
    const Job probe = describe(workload, kernel, 1, 1);
    const harness::Case c = harness::generate(probe.recipe);
    if (workload.compact && c.config().precision == GDN_PRECISION_REPRODUCIBLE) {
      return "precision: found reproducible, which a compact pool cannot be";
    }
    return harness::why_unsupported(c, probe.settings);
  }

  std::vector<Job>& jobs() { return jobs_; }

 private:
  Job make(const Workload& workload, const std::string& kernel, int64_t tokens) {
    const int64_t batch = request_.batch.value_or(default_batch(request_, workload));
    if (is_gpu(request_)) bytes_ = 0;  // a case leaves the host before the next is made
    bytes_ += rough_bytes(model_, batch, tokens);
    if (bytes_ > static_cast<double>(harness::physical_memory_bytes())) {
      throw BadInput(workload.name + ": " + std::to_string(batch) + " x " + std::to_string(tokens) +
                     " tokens do not fit this machine's " +
                     std::to_string(harness::physical_memory_bytes() >> 30) +
                     " GiB; ask for fewer workloads, or fewer heads with"
                     " --set key_heads=1 --set value_heads=2");
    }
    Job job = describe(workload, kernel, batch, tokens);
    size_slots(job);
    return job;
  }

  static void size_slots(Job& job) {
    const Workload& workload = *job.workload;
    job.slot_bytes = job.state_floats() * harness::element_bytes(workload.state_dtype);
    if (!workload.compact) return;
    harness::Recipe empty = job.recipe;
    empty.lengths = {0};
    empty.last_accepted = {};
    const gdnkit::Plan plan(harness::generate(empty).config());
    job.slot_bytes = plan.slot_size(workload.compact->storage, workload.compact->deferred);
    job.log_bytes = job.slot_bytes - plan.slot_size(workload.compact->storage, 0);
  }

  [[nodiscard]] Job describe(const Workload& workload, const std::string& kernel, int64_t batch,
                             int64_t tokens) const {
    Job job;
    job.workload = &workload;
    job.cold_states = request_.cold_states.value_or(workload.phase != Phase::kPrefill);

    job.recipe = model_.shape_recipe();
    job.recipe.lengths.assign(batch, tokens);
    if (request_.device != GDN_DEVICE_CPU) job.recipe.dtype = GDN_BF16;
    job.recipe.dtype = request_.dtype.value_or(job.recipe.dtype);
    if (workload.adapt != nullptr) workload.adapt(job.recipe, model_);
    for (const auto& [name, value] : request_.options) {
      if (!is_size(name)) job.recipe.options.emplace(name, value);
    }

    job.settings.kernel = kernel;
    job.settings.device = request_.device;
    job.settings.threads = request_.threads > 0 ? request_.threads : default_threads();
    harness::Placement& placement = job.settings.placement;
    placement.output_dtype = job.recipe.dtype;
    placement.pool = workload.phase != Phase::kPrefill;
    placement.max_seqlen = placement.pool && request_.device != GDN_DEVICE_CPU;
    if (job.recipe.options.count("conv_width") != 0) {
      placement.projection = harness::Projection::kFused;
    }
    return job;
  }

  static bool is_size(const std::string& option) {
    return option == "key_heads" || option == "value_heads" || option == "key_dim" ||
           option == "value_dim";
  }

  const Request& request_;
  harness::Model model_;
  std::vector<Job> jobs_;
  double bytes_ = 0;
};

}  // namespace

int64_t Job::updates() const {
  return recipe.last_accepted.empty() ? tokens() : recipe.last_accepted.front() + 1;
}

int64_t Job::log_cycle() const {
  return workload->compact && updates() > 0 ? workload->compact->deferred / updates() + 1 : 1;
}

double Job::state_traffic() const {
  const auto base = static_cast<double>(slot_bytes - log_bytes);
  const auto calls = static_cast<double>(log_cycle());
  const double fullest_log = workload->compact ? static_cast<double>(log_bytes * updates()) *
                                                     (calls - 1) / workload->compact->deferred
                                               : 0;
  return base + fullest_log / 2 + (base + fullest_log) / calls;
}

harness::Model model_for(const Request& request) {
  harness::Model model =
      request.model.empty() ? harness::models().front() : harness::find_model(request.model);
  if (request.device == GDN_DEVICE_EMULATOR) model = one_group_of(model);
  gdnkit::Config config;
  config.key_heads = model.key_heads;
  config.value_heads = model.value_heads;
  config.key_dim = model.key_dim;
  config.value_dim = model.value_dim;
  for (const auto& [name, value] : request.options) config.set(name, value);
  config.kernel = "reference";
  const gdnkit::Plan checked(config);  // refuses bad sizes before anything is made of them
  model.key_heads = config.key_heads;
  model.value_heads = config.value_heads;
  model.key_dim = config.key_dim;
  model.value_dim = config.value_dim;
  model.per_channel_gate = model.per_channel_gate || config.per_channel_gate != 0;
  return model;
}

std::vector<Job> jobs_for(const Request& request) {
  const bool named = !request.workloads.empty();
  std::vector<const Workload*> chosen;
  for (const std::string& name : request.workloads) chosen.push_back(&find_workload(name));
  for (const Workload& workload : workloads()) {
    if (!named) chosen.push_back(&workload);
  }

  JobList list(request);
  std::string refusal;
  for (const Workload* workload : chosen) {
    const bool resized = !request.tokens.empty() && (named || workload->phase == Phase::kPrefill);
    for (const int64_t tokens : resized ? request.tokens : std::vector<int64_t>{0}) {
      for (const std::string& kernel : request.kernels) {
        const std::string why = list.why_unsupported(*workload, kernel);
        if (!why.empty()) {
          refusal = workload->name + ": " + why;
          continue;
        }
        for (const std::string& tuning : request.tunings) {
          const size_t index = list.add(*workload, kernel, tokens, tuning);
          list.jobs()[index].shown = true;
        }
      }
    }
  }
  if (!refusal.empty() && (named || list.jobs().empty())) throw BadInput(refusal);
  return list.jobs();
}

}  // namespace bench
