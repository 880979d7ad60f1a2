#include "bench/measure.hpp"

#include <algorithm>

#include "bench/machine.hpp"
#include "bench/pool.hpp"
#include "bench/timing.hpp"
#include "harness/runner/tuning.hpp"

namespace bench {
namespace {

harness::Case case_for(const Job& job) {
  harness::Case c = harness::generate(job.recipe);
  if (job.workload->edit != nullptr) job.workload->edit(c);
  c.convert("initial_state", job.workload->state_dtype);
  if (job.as_a_server()) c.inputs["cu_seqlens"] = harness::Tensor::of_indices(c.offsets());
  return c;
}

// A job with its buffers in place.
class Subject {
 public:
  Subject(const Job& job, const harness::Case& c, Pool& pool)
      : job_(job), runner_(prepare(job, c)) {
    if (job.workload->phase == Phase::kDrafts && job.recipe.last_accepted.empty()) {
      // A snapshot per node stands in for the commit, so the incoming state stays.
      gdnkit::Call& call = runner_.call();
      call.state_out = {};
      call.q_conv.history_out = call.k_conv.history_out = call.v_conv.history_out = {};
    }
    if (job.as_a_server()) pass_slot_lists();
    if (job.uses_pool()) rotation_ = pool.take_over(job, runner_);
    if (job.settings.device == GDN_DEVICE_CPU) return;
    launches_ = runner_.device().count_launches([this] { runner_.launch(); });
    runner_.finish();
  }

  [[nodiscard]] Trial trial(Pool& pool, int threads) const {
    Trial trial;
    trial.cycle = rotation_.cycle;
    runner_.context().threads = threads;
    trial.call = [this](int64_t index) {
      rotation_.turn_to(index);
      if (job_.recipe.gradients) return runner_.plan().backward(runner_.call(), runner_.context());
      runner_.launch();
    };
    trial.wait = [this] { runner_.device().synchronize(); };
    if (job_.uses_pool()) {
      trial.prepare = [this, &pool, threads, wait = trial.wait] {
        pool.prepare(rotation_, threads);
        wait();
      };
    }
    if (job_.settings.device == GDN_DEVICE_CPU) return trial;
    return replayed(trial, [this](const Work& work) { return runner_.device().capture(work); });
  }

  [[nodiscard]] Measurement measurement(double seconds, const Limits& limits) const {
    runner_.finish();
    Measurement m;
    m.job = job_;
    m.limits = limits;
    m.kernel = runner_.kernels().front();
    m.us_per_call = seconds * 1e6;
    m.us_per_token_head = m.us_per_call / static_cast<double>(job_.token_heads());
    m.memory_bound =
        !limits.peak_gflops || (job_.workload->phase == Phase::kDecode && job_.cold_states);
    const double least = m.memory_bound ? bytes_moved(!limits.peak_gflops) / limits.memory_gb_s
                                        : 2 * multiply_adds() / *limits.peak_gflops;
    m.fraction_of_limit = least * 1e-9 / seconds;
    m.launches = launches_;
    m.workspace_bytes = runner_.context().workspace_bytes;
    m.journal_bytes = runner_.call().journal_bytes;
    return m;
  }

 private:
  static harness::Runner prepare(const Job& job, const harness::Case& c) {
    const harness::ScopedTuning tuning(job.tuning);
    return {c, job.settings};
  }

  // Each sequence works in place, in any one of the slots that the call's views cover.
  void pass_slot_lists() {
    const auto slots = harness::Tensor::of_indices(harness::Random(1).permutation(job_.batch()));
    gdnkit::Call& call = runner_.call();
    call.read_slots = runner_.add_input("slots", slots);
    if (call.state_out.rank > 0) call.write_slots = call.read_slots;
  }

  [[nodiscard]] double multiply_adds() const {
    // A backward pass that had every state saved for it would take twice the forward's products.
    return (job_.recipe.gradients ? 6.0 : 3.0) *
           static_cast<double>(job_.batch() * job_.tokens() * job_.state_floats());
  }

  // Of the states; with `everything`, the tokens and snapshots too.
  [[nodiscard]] double bytes_moved(bool everything) const {
    const gdnkit::Call& call = runner_.call();
    double bytes = static_cast<double>(job_.batch()) * job_.state_traffic();
    if (!everything) return bytes;
    for (const gdn_view& view : {call.q, call.k, call.v, call.g, call.z, call.o, call.snapshots}) {
      double size = view.rank > 0 ? harness::element_bytes(static_cast<gdn_dtype>(view.dtype)) : 0;
      for (int axis = 0; axis < view.rank; ++axis) size *= static_cast<double>(view.shape[axis]);
      bytes += size;
    }
    return bytes;
  }

  Job job_;
  harness::Runner runner_;
  Rotation rotation_;
  std::optional<int64_t> launches_;
};

using Subjects = std::vector<std::unique_ptr<Subject>>;

// Jobs that differ only in kernel or tuning share a case, which takes seconds at a GPU's sizes.
Subjects subjects_for(const std::vector<Job>& jobs, Pool& pool) {
  Subjects subjects(jobs.size());
  for (size_t first = 0; first < jobs.size(); ++first) {
    if (subjects[first]) continue;
    const harness::Case c = case_for(jobs[first]);
    for (size_t i = first; i < jobs.size(); ++i) {
      if (jobs[i].workload != jobs[first].workload || jobs[i].tokens() != jobs[first].tokens())
        continue;
      subjects[i] = std::make_unique<Subject>(jobs[i], c, pool);
    }
  }
  return subjects;
}

std::vector<int> thread_counts(const Request& request) {
  if (request.threads > 0) return {request.threads};
  if (request.device != GDN_DEVICE_CPU || default_threads() == 1) return {1};
  return {1, default_threads()};
}

void measure_at(int threads, const Request& request, const std::vector<Job>& jobs,
                const Subjects& subjects, Pool& pool, Report& report) {
  std::vector<Trial> trials;
  trials.reserve(subjects.size() + 3);
  for (const auto& subject : subjects) trials.push_back(subject->trial(pool, threads));

  double bytes = 0;
  double multiply_adds = 0;
  const auto wait = [&] { harness::device_for(request.device).synchronize(); };
  for (const Cache cache : {Cache::kFirstLevel, Cache::kSecondLevel}) {
    const auto sweep = [&, cache](int64_t) { bytes = pool.sweep(threads, cache); };
    trials.push_back({sweep, [&, sweep] { sweep(0), wait(); }, wait});
  }
  const bool on_cpu = request.device == GDN_DEVICE_CPU;
  if (on_cpu) trials.push_back({[&](int64_t) { multiply_adds = multiply_add_burst(threads); }});

  const double by_default = std::min(0.4 + 0.45 * static_cast<double>(jobs.size()), 7.0);
  const std::vector<double> seconds = best_times(trials, request.seconds.value_or(by_default));

  Limits limits;
  limits.threads = threads;
  limits.memory_gb_s = bytes / std::min(seconds[jobs.size()], seconds[jobs.size() + 1]) * 1e-9;
  if (on_cpu) limits.peak_gflops = 2 * multiply_adds / seconds.back() * 1e-9;
  report.limits.push_back(limits);

  for (size_t i = 0; i < jobs.size(); ++i) {
    if (!jobs[i].shown) continue;
    Measurement m = subjects[i]->measurement(seconds[i], limits);
    if (const std::optional<size_t> baseline = jobs[i].baseline) {
      m.times_baseline =
          m.us_per_token_head /
          subjects[*baseline]->measurement(seconds[*baseline], limits).us_per_token_head;
    }
    report.measurements.push_back(m);
  }
}

}  // namespace

Report measure(const Request& request) {
  const std::vector<Job> jobs = jobs_for(request);
  Pool pool(request, jobs);
  const Subjects subjects = subjects_for(jobs, pool);

  Report report;
  report.pool_bytes = pool.bytes();
  for (const int threads : thread_counts(request)) {
    measure_at(threads, request, jobs, subjects, pool, report);
  }
  return report;
}

}  // namespace bench
