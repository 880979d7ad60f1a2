#include "reference/states.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "reference/elements.hpp"

namespace gdn::reference {
namespace {

double base_element(const CompactHead& record, int key, int column) {
  if (!record.is_int16()) return *record.base(key, column);
  uint32_t word = 0;
  std::memcpy(&word, record.base(key, column), sizeof word);
  const auto units = static_cast<int16_t>(key % 2 == 0 ? word : word >> 16);
  return units / double{kFullScale} * record.scales()[column];
}

void load_compact(const Options& options, const CompactHead& record, double* state) {
  for (int i = 0; i < options.key_dim; ++i) {
    for (int j = 0; j < options.value_dim; ++j) {
      state[i * options.value_dim + j] = base_element(record, i, j);
    }
  }
  for (int entry = 0; entry < record.logged(); ++entry) {
    Update update;
    update.read(options, record.decay(entry), record.key(entry), record.update(entry));
    update.apply(options, state);
  }
}

void quantize_column(const Options& options, const CompactHead& record, const double* state,
                     int column) {
  const auto element = [&](int key) { return state[key * options.value_dim + column]; };
  float largest = kLeastScale;
  uint32_t sum = 0;
  for (int i = 0; i < options.key_dim; ++i) {
    const auto magnitude = static_cast<float>(std::fabs(element(i)));
    if (magnitude > largest || std::isnan(magnitude)) largest = magnitude;
    sum += std::bit_cast<uint32_t>(magnitude);
  }
  const auto scale = std::bit_cast<float>(GDN_SCALE_BITS(std::bit_cast<uint32_t>(largest), sum));
  record.scales()[column] = scale;
  for (int i = 0; std::isfinite(scale) && i < options.key_dim; i += 2) {
    const auto half = [&](int key) -> uint32_t {
      if (key == options.key_dim) return 0;
      return static_cast<uint16_t>(std::lrint(element(key) / scale * kFullScale));
    };
    const uint32_t word = half(i) | half(i + 1) << 16;
    std::memcpy(record.base(i, column), &word, sizeof word);
  }
}

void store_compact(const Options& options, const CompactHead& record, const double* state) {
  std::memset(record.counts(), 0, record.bytes(0));
  for (int j = 0; j < options.value_dim; ++j) {
    if (record.is_int16()) {
      quantize_column(options, record, state, j);
      continue;
    }
    for (int i = 0; i < options.key_dim; ++i) {
      *record.base(i, j) = static_cast<float>(state[i * options.value_dim + j]);
    }
  }
}

}  // namespace

void Update::read(const Options& options, const float* decays, const float* key,
                  const float* update) {
  for (int i = 0; i < options.key_dim; ++i) decay[i] = decays[options.per_channel_gate ? i : 0];
  std::copy_n(key, options.key_dim, k.begin());
  std::copy_n(update, options.value_dim, u.begin());
}

void Update::write(const Options& options, float* decays, float* key, float* update) const {
  std::copy_n(decay.begin(), options.gate_dim(), decays);
  std::copy_n(k.begin(), options.key_dim, key);
  std::copy_n(u.begin(), options.value_dim, update);
}

void Update::apply(const Options& options, double* state) const {
  const int columns = options.value_dim;
  for (int i = 0; i < options.key_dim; ++i) {
    double* row = state + i * columns;
    const double factor = decay[i];
    const double key = k[i];
    for (int j = 0; j < columns; ++j) row[j] = factor * row[j] + key * u[j];
  }
}

void load_state(const Options& options, const Tensor& states, int64_t slot, int head,
                double* state) {
  if (!states || slot < 0) {
    std::fill_n(state, options.key_dim * options.value_dim, 0.0);
    return;
  }
  if (states.is_compact()) return load_compact(options, {states, slot, head, options}, state);
  const Head from(states, slot, head);
  for (int i = 0; i < options.key_dim; ++i) {
    for (int j = 0; j < options.value_dim; ++j) *state++ = from.get(i, j);
  }
}

void store_state(const Options& options, const Tensor& states, int64_t slot, int head,
                 const double* state) {
  if (!states || slot < 0) return;
  if (states.is_compact()) return store_compact(options, {states, slot, head, options}, state);
  const Head to(states, slot, head);
  for (int i = 0; i < options.key_dim; ++i) {
    for (int j = 0; j < options.value_dim; ++j) to.set(i, j, *state++);
  }
}

void append_to_log(const Options& options, const CompactHead& record, const Update& update) {
  const int entry = record.logged();
  std::fill_n(record.key(entry), record.entry_words(), 0.0F);
  update.write(options, record.decay(entry), record.key(entry), record.update(entry));
  std::fill_n(record.counts(), record.columns() / kCountColumns, entry + 1);
}

}  // namespace gdn::reference
