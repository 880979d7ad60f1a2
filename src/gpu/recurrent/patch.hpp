// How the recurrent and commit kernels spread a state over registers.
//
// A thread holds 16 keys x 4 values, as four blocks of 4 x 4. A block is four 16-byte vectors in
// either layout of the state. The lanes that hold the other keys of the same values are a group.
#pragma once

#include "gpu/inputs.hpp"

namespace gdn::gpu::GDN_PLATFORM {

constexpr int kQuad = 4;
constexpr int kKeyQuads = 4;
constexpr int kPatchKeys = kKeyQuads * kQuad;

using Quad = Floats<kQuad>;
using KeySlice = Runs<kKeyQuads, kQuad>;  // a thread's 16 channels of a query, key or decay

// How a head's values are cut into blocks.
struct PatchShape {
  static constexpr int kMaxThreads = 128;

  Heads heads;
  int key_lanes = 1;
  int threads;  // that hold a patch
  int block_values;
  int blocks_per_head;

  GDN_HOST_DEVICE explicit PatchShape(Heads of, int most_threads = kMaxThreads) : heads(of) {
    while (key_lanes * kPatchKeys < heads.key_dim) key_lanes *= 2;
    threads = lesser(most_threads, round_up(key_lanes * pieces(heads.value_dim, +kQuad), 64));
    block_values = threads / key_lanes * kQuad;
    blocks_per_head = pieces(heads.value_dim, block_values);
  }

  [[nodiscard]] GDN_HOST_DEVICE int padded_keys() const { return key_lanes * kPatchKeys; }

  [[nodiscard]] int64_t blocks(int64_t sequences, const Options& options) const {
    return sequences * options.value_heads * blocks_per_head;
  }
};

// Which patch is this thread's.
struct PatchPlace {
  PatchShape shape;
  bool transposed;  // the state lies as [V][K]
  int64_t sequence;
  int head;
  int first_block_value;
  LaneGroup lanes;
  int key_lane;
  int group;  // among the block's

  GDN_DEVICE PatchPlace(const PatchShape& of, int value_heads, gdn_state_layout layout,
                        const Block& block)
      : shape(of), transposed(layout == GDN_STATE_LAYOUT_VK) {
    const auto [whole, rest] = divide(block.index, value_heads * shape.blocks_per_head);
    sequence = whole;
    head = small_quotient(rest, shape.blocks_per_head);
    first_block_value = (rest - head * shape.blocks_per_head) * shape.block_values;

    // Neighbouring lanes lie along the axis that is contiguous in memory.
    const int subwarp_groups = kSubwarp / shape.key_lanes;
    const int lane = block.thread % kSubwarp;
    lanes = {shape.key_lanes, transposed ? 1 : subwarp_groups};
    key_lane = transposed ? lane % shape.key_lanes : lane / subwarp_groups;
    group = block.thread / kSubwarp * subwarp_groups +
            (transposed ? lane / shape.key_lanes : lane % subwarp_groups);
  }

  // Whether its block is the sequence's first.
  [[nodiscard]] GDN_DEVICE bool leads_sequence() const {
    return head == 0 && first_block_value == 0;
  }

  [[nodiscard]] GDN_DEVICE int key_step() const { return shape.key_lanes * kQuad; }
  [[nodiscard]] GDN_DEVICE int first_key(int quad) const {
    return quad * key_step() + key_lane * kQuad;
  }
  [[nodiscard]] GDN_DEVICE int first_value() const { return first_block_value + group * kQuad; }

  // The thread's part of a row of keys in shared memory.

  [[nodiscard]] GDN_DEVICE KeySlice staged_keys(const float* row) const {
    KeySlice keys;
    GDN_UNROLL
    for (int quad = 0; quad < kKeyQuads; ++quad)
      keys[quad] = load_floats<kQuad>(row + first_key(quad));
    return keys;
  }
  GDN_DEVICE void stage_keys(float* row, const KeySlice& keys) const {
    GDN_UNROLL
    for (int quad = 0; quad < kKeyQuads; ++quad) store_floats(row + first_key(quad), keys[quad]);
  }

  // A group of lanes takes a row, so the l2norm adds in an order that depends on K alone.
  [[nodiscard]] GDN_DEVICE KeySlice normalized(const KeySlice& x, Qkv qkv,
                                               const Options& options) const {
    return scaled(x, row_factor(options, qkv, x, lanes));
  }

  // The thread's part of a plane that has one row.

  [[nodiscard]] GDN_DEVICE KeySlice load_keys(const Plane& row) const {
    return load_runs<kKeyQuads, kQuad>(row, {0, first_key(0)}, AlongRow{key_step()});
  }
  GDN_DEVICE void store_keys(const Plane& row, const KeySlice& keys) const {
    store_runs(row, {0, first_key(0)}, AlongRow{key_step()}, keys);
  }
  [[nodiscard]] GDN_DEVICE Quad load_values(const Plane& row) const {
    return load_run<kQuad>(row, {0, first_value()});
  }
  GDN_DEVICE void store_values(const Plane& row, const Quad& values) const {
    if (key_lane == 0) store_run(row, {0, first_value()}, values);
  }
};

GDN_DEVICE KeySlice repeated(float x) {
  const Quad quad = {x, x, x, x};
  return {quad, quad, quad, quad};
}

// The arithmetic on a patch is written here alone, so a commit gives the bits that a decode does.
class Patch {
 public:
  GDN_DEVICE void load(const PatchPlace& place, const Tensor& buffer, int64_t slot) {
    const Stored stored(place, buffer, slot);
    rows_ = load_runs<kPatchKeys, kQuad>(stored.plane, stored.origin, stored);
    if (stored.transposed) transpose_blocks();
  }

  GDN_DEVICE void store(const PatchPlace& place, const Tensor& buffer, int64_t slot) {
    const Stored stored(place, buffer, slot);
    if (stored.plane.rows == 0) return;
    if (stored.transposed) transpose_blocks();
    store_runs(stored.plane, stored.origin, stored, rows_);
    if (stored.transposed) transpose_blocks();
  }

  [[nodiscard]] GDN_DEVICE Quad& row(int key) { return rows_[key]; }

  // S <- diag(decay) S;  u = beta (v - S^T k);  S <- S + k u^T. Returns u.
  GDN_DEVICE Quad step(const KeySlice& factors, const KeySlice& key, Quad values, float beta,
                       LaneGroup lanes) {
    decay(factors);
    const Quad recalled = read(key, lanes);
    GDN_UNROLL
    for (int v = 0; v < kQuad; ++v) values[v] = beta * (values[v] - recalled[v]);
    write(key, values);
    return values;
  }

  // S <- diag(decay) S
  GDN_DEVICE void decay(const KeySlice& factors) {
    for_each([&](float& s, int quad, int key, int) { s *= factors[quad][key]; });
  }

  // S <- S + key update^T
  GDN_DEVICE void write(const KeySlice& keys, const Quad& update) {
    for_each([&](float& s, int quad, int key, int v) { s = fma(keys[quad][key], update[v], s); });
  }

  // S^T key. The whole subwarp has to call it.
  GDN_DEVICE Quad read(const KeySlice& keys, LaneGroup lanes) {
    Quad sums = {};
    for_each(
        [&](float s, int quad, int key, int v) { sums[v] = fma(keys[quad][key], s, sums[v]); });
    return lanes.sum(sums);
  }

 private:
  // The state as it lies in memory, and where each of the thread's vectors starts.
  struct Stored {
    bool transposed;
    Plane plane;
    Position origin;
    int key_step;

    GDN_DEVICE Stored(const PatchPlace& place, const Tensor& buffer, int64_t slot)
        : transposed(place.transposed),
          plane(slot_plane(buffer, slot, place.head, place.shape.heads.key_dim,
                           place.shape.heads.value_dim)),
          origin{place.first_key(0), place.first_value()},
          key_step(place.shape.heads.fixed ? place.key_step() : opaque(place.key_step())) {
      if (transposed) {
        plane = plane.transposed();
        origin = {origin.column, origin.row};
      }
      if (place.shape.heads.fixed) plane = plane.packed(Packing::kWhole, kFixedDim);
    }

    GDN_DEVICE Position operator()(int run) const {
      const int keys = run / kQuad * key_step;
      return {run % kQuad + (transposed ? 0 : keys), transposed ? keys : 0};
    }
  };

  template <class Body>
  GDN_DEVICE void for_each(Body body) {
    GDN_UNROLL
    for (int row = 0; row < kPatchKeys; ++row) {
      GDN_UNROLL
      for (int v = 0; v < kQuad; ++v) body(rows_[row][v], row / kQuad, row % kQuad, v);
    }
  }

  GDN_DEVICE void transpose_blocks() {
    const Runs<kPatchKeys, kQuad> old = rows_;
    for_each([&](float& s, int quad, int key, int v) { s = old[quad * kQuad + v][key]; });
  }

  Runs<kPatchKeys, kQuad> rows_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
