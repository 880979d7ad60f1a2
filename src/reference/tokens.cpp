#include "reference/tokens.hpp"

#include <algorithm>

#include "reference/elements.hpp"
#include "reference/pointwise.hpp"

namespace gdn::reference {

Tokens::Tokens(const Problem& problem, const Share& share, int64_t sequence)
    : problem_(problem),
      snapshot_order_(share.snapshot_order),
      commit_(problem.operation.reads_journal),
      journal_(commit_ ? Journal::open(problem.journal, problem.options) : new_journal(problem)),
      sequence_(problem.sequence(sequence)) {
  if (commit_) {
    sequence_.start = journal_.sequence(sequence).start;
    sequence_.length = journal_.sequence(sequence).length;
  }
}

int64_t Tokens::parent(int64_t token) const {
  return commit_ ? journal_.parent(sequence_.start + token) : problem_.parent(sequence_, token);
}

int64_t Tokens::last() const {
  return commit_ ? problem_.last_accepted.index(sequence_.index) : sequence_.length - 1;
}

std::span<const int64_t> Tokens::snapshots_after(int64_t token) const {
  const auto first_from = [&](int64_t position) {
    return std::partition_point(snapshot_order_.begin(), snapshot_order_.end(), [&](int64_t m) {
      return problem_.snapshot_at.index(m) < position;
    });
  };
  return {first_from(sequence_.start + token), first_from(sequence_.start + token + 1)};
}

Tokens::Window Tokens::window_ending_at(int64_t token) const {
  Window window{};
  for (int tap = problem_.options.conv_width - 1; tap >= 0; --tap) {
    window[tap] = token;
    token = token >= 0 ? parent(token) : token - 1;
  }
  return window;
}

double Tokens::raw(Qkv qkv, int head, int64_t token, int channel) const {
  if (token < 0) {
    const Tensor& history = problem_.conv[qkv].history_in;
    if (!history || sequence_.read_slot < 0) return 0;
    const int tap = problem_.options.conv_width - 1 + static_cast<int>(token);
    return Head(history, sequence_.read_slot, head).get(channel, tap);
  }
  if (commit_) return journal_.raw(qkv, head, sequence_.start + token)[channel];
  return Head(problem_.input(qkv), sequence_.start + token, head, sequence_.index).get(channel);
}

void Tokens::load(Qkv qkv, int head, int64_t token, double* values) const {
  const Options& options = problem_.options;
  if (options.conv_width == 0) {
    const Head input(problem_.input(qkv), sequence_.start + token, head, sequence_.index);
    for (int channel = 0; channel < options.dim(qkv); ++channel) {
      values[channel] = input.get(channel);
    }
    return;
  }
  const Conv& conv = problem_.conv[qkv];
  const Head weight(conv.weight, 0, head);
  const Window window = window_ending_at(token);
  for (int channel = 0; channel < options.dim(qkv); ++channel) {
    double sum = conv.bias ? Head(conv.bias, 0, head).get(channel) : 0;
    for (int tap = 0; tap < options.conv_width; ++tap) {
      sum += weight.get(channel, tap) * raw(qkv, head, window[tap], channel);
    }
    values[channel] = activate(options.conv_activation, sum);
  }
}

// Entries only move towards the oldest end, so rising order is safe in place.
void Tokens::store_history(Qkv qkv, int head, int64_t token, const Tensor& to, int64_t slot) const {
  if (!to || slot < 0) return;
  const Window window = window_ending_at(token);
  const Head history(to, slot, head);
  for (int channel = 0; channel < problem_.options.dim(qkv); ++channel) {
    for (int tap = 1; tap < problem_.options.conv_width; ++tap) {
      history.set(channel, tap - 1, raw(qkv, head, window[tap], channel));
    }
  }
}

void Tokens::finish_convolution(Qkv qkv, int head) const {
  const Conv& conv = problem_.conv[qkv];
  const int dim = problem_.options.dim(qkv);
  for (int64_t token = 0; token < sequence_.length; ++token) {
    const int64_t position = sequence_.start + token;
    if (conv.output) {
      double values[GDN_MAX_HEAD_DIM];
      load(qkv, head, token, values);
      Head(conv.output, position, head, sequence_.index).set_channels(values, dim);
    } else if (problem_.operation.writes_journal) {
      float* record = journal_.raw(qkv, head, position);
      for (int channel = 0; channel < dim; ++channel) {
        record[channel] = static_cast<float>(raw(qkv, head, token, channel));
      }
    }
  }
  const auto store_snapshots = [&](bool over_history) {
    for (int64_t token = 0; token < sequence_.length; ++token) {
      for (const int64_t m : snapshots_after(token)) {
        const int64_t slot = problem_.snapshot_slot(m);
        if (conv.overwrites_history(slot, sequence_.read_slot) != over_history) continue;
        store_history(qkv, head, token, conv.snapshots, slot);
      }
    }
  };
  store_snapshots(false);
  store_history(qkv, head, last(), conv.history_out, sequence_.write_slot);
  store_snapshots(true);
}

}  // namespace gdn::reference
