// Where the algorithms find a state: in the caller's slot if its type and strides allow, else in a
// padded fp32 copy. A task with compact slots has whole heads.
#pragma once

#include "cpu/simd/io/compact_state.hpp"

namespace gdn::cpu::GDN_ISA {

// A task's columns of one head's state.
using State = Matrix;

// The same part of a state in the caller's memory.
struct Slot {
  Row first_row;
  int rows;
  int64_t row_step;

  [[nodiscard]] bool is_direct() const { return first_row.is_direct() && rows % kLanes == 0; }
  [[nodiscard]] bool is_transposed() const { return row_step == 1 && first_row.stride != 1; }
  [[nodiscard]] State state() const { return {reinterpret_cast<float*>(first_row.data), row_step}; }
  [[nodiscard]] GDN_INLINE Slot transposed() const {
    return {{first_row.data, first_row.dtype, row_step, rows}, first_row.count, first_row.stride};
  }
};

// One vector of padding keeps a column of a state from crowding into a few cache sets.
constexpr int state_pitch(int inner) { return padded(inner) + 16; }

// Room for some states, in either layout.
class StateBuffers {
 public:
  StateBuffers(Arena& arena, const Options& options, int count)
      : floats_(std::max(padded(options.key_dim) * state_pitch(options.value_dim),
                         padded(options.value_dim) * state_pitch(options.key_dim))),
        first_(arena.take<float>(count * floats_)) {}

  float* operator[](int index) const { return first_ + index * floats_; }

 private:
  size_t floats_;
  float* first_;
};

// to[j][i] = from[i][j], for kLanes values of i or of j and all of the other.
inline void transpose_strip(Matrix from, int from_step, Matrix to, int to_step, int blocks) {
  for (int block = 0; block < blocks; ++block) {
    Vec rows[kLanes];
    GDN_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = load(from.row(i) + block * from_step);
    transpose(rows);
    GDN_UNROLL
    for (int i = 0; i < kLanes; ++i) store(to.row(i) + block * to_step, rows[i]);
  }
}

class States {
 public:
  // `layout` is the one that the algorithm works in, whatever the caller's is.
  States(const Options& options, const Task& task, gdn_state_layout layout, IoBuffers& buffers)
      : options_(options),
        task_(task),
        key_dim_(options.key_dim),
        key_major_(layout == GDN_STATE_LAYOUT_KV),
        staging_{buffers.staging[0], kPitch},
        buffers_(buffers) {}

  [[nodiscard]] State in_scratch(float* memory) const {
    return {memory, state_pitch(key_major_ ? task_.columns : key_dim_)};
  }

  [[nodiscard]] GDN_INLINE Slot slot(const Tensor& tensor, int64_t index, int head) const {
    const Row columns{tensor.at(index, head), tensor.dtype, tensor.inner_stride, task_.columns};
    const Slot by_key{columns.shifted(task_.first_column * tensor.inner_stride), key_dim_,
                      tensor.channel_stride};
    return key_major_ ? by_key : by_key.transposed();
  }

  [[nodiscard]] CompactState compact(const Tensor& tensor, int64_t index, int head) const {
    return {{tensor, index, head, options_}, buffers_};
  }

  // The sequence's incoming state, in its slot if that is possible and allowed, else in `copy`.
  [[nodiscard]] State incoming(const Tensor& tensor, int head, State copy, bool may_stay) const {
    if (!tensor || task_.sequence.read_slot < 0) {
      clear(copy, 0);
      return copy;
    }
    if (tensor.is_compact()) {
      compact(tensor, task_.sequence.read_slot, head).expand(0, key_major_ ? copy : spare());
      return key_major_ ? copy : transposed(spare(), copy);
    }
    const Slot from = slot(tensor, task_.sequence.read_slot, head);
    if (may_stay && from.is_direct()) return from.state();
    load_state(from, copy);
    return copy;
  }

  // In the vk layout: a copy of a state that is in the other.
  [[nodiscard]] State transposed(State key_major, State copy) const {
    load_state(as_slot(key_major).transposed(), copy);
    return copy;
  }

  // Where to compute a state that is bound for this slot; `save` then finishes the job.
  [[nodiscard]] State target(const Tensor& tensor, int64_t index, int head, State copy) const {
    if (!tensor || index < 0 || tensor.is_compact()) return copy;
    const Slot to = slot(tensor, index, head);
    return to.is_direct() ? to.state() : copy;
  }

  void save(const Tensor& tensor, int64_t index, int head, State state) const {
    if (!tensor || index < 0) return;
    if (tensor.is_compact()) {
      if (!key_major_) store_state(state, as_slot(spare()).transposed());
      return write_base(key_major_ ? state : spare(), buffers_.tile,
                        {tensor, index, head, options_});
    }
    const Slot to = slot(tensor, index, head);
    if (to.state().data != state.data) store_state(state, to);
  }

  // In the kv layout: a compact state, after the tile's first `tokens` tokens.
  void save(const Tensor& tensor, int64_t index, int head, const CompactState& state,
            int tokens) const {
    if (!tensor || index < 0) return;
    if (tensor.is_compact()) {
      const CompactHead record(tensor, index, head, options_);
      if (fills(buffers_.tile, record)) return state.rewrite(tokens, record);
    }
    const State to = target(tensor, index, head, spare());
    state.expand(tokens, to);
    save(tensor, index, head, to);
  }

 private:
  // In the kv layout. Nothing stays in it from one function to the next.
  [[nodiscard]] State spare() const {
    return {buffers_.compact.spare_state, state_pitch(task_.columns)};
  }

  [[nodiscard]] Slot as_slot(State key_major) const {
    return {dense_row(key_major.data, buffers_.tile.columns), buffers_.tile.key_dim,
            key_major.pitch};
  }

  void clear(State state, int first_row) const {
    const int rows = padded(key_major_ ? key_dim_ : task_.columns);
    std::memset(state.row(first_row), 0, (rows - first_row) * state.pitch * sizeof(float));
  }

  void load_state(Slot from, State to) const {
    if (!from.is_transposed()) {
      load_rows(from.first_row, from.rows, from.row_step, to.data, to.pitch);
      clear(to, from.rows);
      return;
    }
    const Slot source = from.transposed();
    for (int first = 0; first < source.rows; first += kLanes) {
      buffers_.prefetcher.burst();
      Matrix strip = staging_;
      if (source.is_direct()) {
        strip = {source.state().row(first), source.row_step};
      } else {
        const int rows = std::min(kLanes, source.rows - first);
        load_rows(source.first_row.shifted(first * source.row_step), rows, source.row_step,
                  strip.data, kPitch);
        for (int i = rows; i < kLanes; ++i) fill_row(strip.row(i), from.rows, 0);
      }
      transpose_strip(strip, kLanes, {to.data + first, to.pitch}, kLanes * to.pitch,
                      padded(from.rows) / kLanes);
    }
  }

  void store_state(State from, Slot to) const {
    if (!to.is_transposed()) {
      store_rows(to.first_row, to.rows, to.row_step, from.data, from.pitch);
      return;
    }
    const Slot target = to.transposed();
    for (int first = 0; first < target.rows; first += kLanes) {
      const Matrix strip =
          target.is_direct() ? State{target.state().row(first), target.row_step} : staging_;
      transpose_strip({from.data + first, from.pitch}, kLanes * from.pitch, strip, kLanes,
                      padded(to.rows) / kLanes);
      if (target.is_direct()) continue;
      store_rows(target.first_row.shifted(first * target.row_step),
                 std::min(kLanes, target.rows - first), target.row_step, strip.data, kPitch);
    }
  }

  const Options& options_;
  const Task& task_;
  int key_dim_;
  bool key_major_;
  Matrix staging_;
  IoBuffers& buffers_;
};

}  // namespace gdn::cpu::GDN_ISA
