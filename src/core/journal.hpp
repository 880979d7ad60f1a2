// What a verify leaves for its commit: per token the k, u and decay of S <- decay S + k u^T, and
// the convolution's raw inputs. Any kernel of a device can commit what another one verified.
#pragma once

#include "core/problem.hpp"

namespace gdn {

struct JournalHeader {
  uint64_t signature;  // of the format and the plan's options
  int64_t sequences;
  int64_t tokens;
  int64_t reserved;
};

GDN_HOST_DEVICE inline uint64_t hash_combine(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
  return hash ^ (hash >> 29);
}

GDN_HOST_DEVICE inline uint64_t journal_signature(const Options& options) {
  constexpr uint64_t kFormat = 0x67646e6a00000001U;  // "gdnj" and a version
  const int choices[] = {options.key_heads,    options.value_heads,      options.key_dim,
                         options.value_dim,    options.precision,        options.head_map,
                         options.state_layout, options.per_channel_gate, options.gate,
                         options.beta_form,    options.qk_l2norm,        options.gated_norm,
                         options.conv_width,   options.conv_activation,  options.norm_activation};
  const double numbers[] = {options.scale, options.l2norm_eps, options.l2norm_floor,
                            options.gate_bound, options.norm_eps};
  uint64_t hash = kFormat;
  for (const int choice : choices) hash = hash_combine(hash, static_cast<uint64_t>(choice));
  for (const double number : numbers) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &number, sizeof bits);
    hash = hash_combine(hash, bits);
  }
  return hash;
}

struct JournalSequence {
  int64_t start;
  int64_t length;
  int64_t read_slot;
  // An odd hash of a sample of the incoming state, which shows a stale journal; 0 if there was no
  // such state. A sequence without tokens depends on neither the slot nor the state.
  uint64_t state_mark;
};

// The mark of a state that one of the verify's own snapshots has overwritten.
constexpr uint64_t kOverwrittenMark = 2;

// The header, the sequences and the parents are its index. On a CPU the API layer writes and checks
// the index, and kernels fill in the vectors.
class Journal {
 public:
  GDN_HOST_DEVICE Journal(std::byte* data, const Options& options, int64_t sequences,
                          int64_t tokens)
      : data_(data),
        tokens_(tokens),
        key_dim_(options.key_dim),
        value_dim_(options.value_dim),
        gate_dim_(options.gate_dim()) {
    const int64_t key_floats = tokens * options.key_heads * key_dim_;
    const int64_t value_floats = tokens * options.value_heads * value_dim_;
    const bool convolved = options.conv_width > 0;
    bytes_ = int64_t{sizeof(JournalHeader)} + sequences * int64_t{sizeof(JournalSequence)};
    parents_ = append(tokens);
    keys_ = append(key_floats);
    updates_ = append(value_floats);
    decays_ = append(tokens * options.value_heads * gate_dim_);
    raw_[kQuery] = append(convolved ? key_floats : 0);
    raw_[kKey] = append(convolved ? key_floats : 0);
    raw_[kValue] = append(convolved ? value_floats : 0);
  }

  // A commit's journal. In a verify, another share may not have written the header yet.
  GDN_HOST_DEVICE static Journal open(std::byte* data, const Options& options) {
    const auto* header = reinterpret_cast<const JournalHeader*>(data);
    return {data, options, header->sequences, header->tokens};
  }

  GDN_HOST_DEVICE explicit operator bool() const { return data_ != nullptr; }

  [[nodiscard]] GDN_HOST_DEVICE int64_t bytes() const { return bytes_; }

  [[nodiscard]] GDN_HOST_DEVICE JournalHeader& header() const { return *part<JournalHeader>(0); }

  [[nodiscard]] GDN_HOST_DEVICE JournalSequence& sequence(int64_t n) const {
    return part<JournalSequence>(sizeof(JournalHeader))[n];
  }

  // Below, `token` is counted through the batch; a parent is counted from its sequence's start.
  [[nodiscard]] GDN_HOST_DEVICE int32_t& parent(int64_t token) const {
    return part<int32_t>(parents_)[token];
  }

  // After the convolution and l2norm.
  [[nodiscard]] GDN_HOST_DEVICE float* key(int key_head, int64_t token) const {
    return row(keys_, key_head, token, key_dim_);
  }

  [[nodiscard]] GDN_HOST_DEVICE float* update(int value_head, int64_t token) const {
    return row(updates_, value_head, token, value_dim_);
  }

  // exp(g): one number, or K with a per-channel gate.
  [[nodiscard]] GDN_HOST_DEVICE float* decay(int value_head, int64_t token) const {
    return row(decays_, value_head, token, gate_dim_);
  }

  [[nodiscard]] GDN_HOST_DEVICE float* raw(Qkv qkv, int head, int64_t token) const {
    return row(raw_[qkv], head, token, qkv == kValue ? value_dim_ : key_dim_);
  }

 private:
  GDN_HOST_DEVICE int64_t append(int64_t words) {
    const int64_t offset = round_up<int64_t>(bytes_, 64);
    bytes_ = offset + words * 4;
    return offset;
  }

  template <class T>
  [[nodiscard]] GDN_HOST_DEVICE T* part(int64_t offset) const {
    return reinterpret_cast<T*>(as_global(data_) + offset);
  }

  [[nodiscard]] GDN_HOST_DEVICE float* row(int64_t offset, int head, int64_t token, int dim) const {
    return part<float>(offset) + (head * tokens_ + token) * dim;
  }

  std::byte* data_;
  int64_t tokens_;
  int key_dim_, value_dim_, gate_dim_;
  int64_t bytes_ = 0;
  int64_t parents_ = 0, keys_ = 0, updates_ = 0, decays_ = 0;
  int64_t raw_[kQkvCount] = {};
};

// The journal that a verify is writing; in other calls, none.
inline Journal new_journal(const Problem& problem) {
  return {problem.operation.writes_journal ? problem.journal : nullptr, problem.options,
          problem.sequences, problem.tokens};
}

}  // namespace gdn
