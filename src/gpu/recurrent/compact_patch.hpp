// Takes a thread's patch out of a compact slot and back into one. In the registers it is the true
// state: the base with the log replayed on it.
#pragma once

#include "gpu/compact.hpp"
#include "gpu/recurrent/patch.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// A thread touches only its own columns of the record, and the keys and decays of the log. Those
// are only ever appended to, so the blocks of a head need not wait for each other.
class CompactPatch {
 public:
  // What `fetch` leaves for `expand`.
  struct Fetching {
    Quad scales;
    int logged;
  };

  GDN_DEVICE CompactPatch(const PatchPlace& place, const Tensor& pool, int64_t slot)
      : place_(place),
        record_(pool, slot, place.head, place.shape.heads.key_dim, place.shape.heads.value_dim) {}

  // A subwarp takes one count, so that it acts as one whatever the bytes. A barrier has to come
  // between this and any writing of the record.
  [[nodiscard]] GDN_DEVICE int logged() const {
    const int subwarp_groups = kSubwarp / place_.shape.key_lanes;
    const int column = place_.first_value() - (place_.group & (subwarp_groups - 1)) * kQuad;
    return is_fixed() || column < record_.columns() ? record_.logged(column) : 0;
  }

  [[nodiscard]] GDN_DEVICE bool holds(int64_t entries) const { return record_.holds(entries); }

  // Starts the loads of the base, whose words wait in the patch.
  GDN_DEVICE Fetching fetch(Patch& patch) const {
    Fetching fetching = {{}, logged()};
    patch = {};
    if (!has_columns()) return fetching;
    const auto load = [](Quad& row, const float* words) { row = load_floats<kQuad>(words); };
    if (record_.is_int16()) {
      fetching.scales = load_floats<kQuad>(scales());
      for_each_word_row<2>([&](int row, const float* words) { load(patch.row(row), words); });
    } else {
      for_each_word_row<1>([&](int row, const float* words) { load(patch.row(row), words); });
    }
    return fetching;
  }

  // Its entries are used one after the other, and had better not each wait for the memory.
  GDN_DEVICE void prefetch_log(const Fetching& fetching, const Block& block) const {
    constexpr int kWords = 32;
    GDN_NO_UNROLL
    for (int word = block.thread * kWords; word < fetching.logged * record_.entry_words();
         word += place_.shape.threads * kWords) {
      prefetch(record_.key(0) + word);
    }
  }

  GDN_DEVICE void expand(Patch& patch, const Fetching& fetching) const {
    if (record_.is_int16()) {
      GDN_UNROLL
      for (int i = kPatchKeys * kQuad - 1; i >= 0; --i) {
        const int row = i / kQuad;
        const int v = i % kQuad;
        patch.row(row)[v] = dequantized(patch.row(row & ~1)[v], row % 2 != 0) * fetching.scales[v];
      }
    }
    if (!has_columns()) return;
    GDN_NO_UNROLL
    for (int entry = 0; entry < fetching.logged; ++entry) {
      const float* decay = in_global_memory(record_.decay(entry));
      patch.decay(record_.per_channel() ? load_keys(decay) : repeated(*decay));
      patch.write(
          load_keys(in_global_memory(record_.key(entry))),
          load_floats<kQuad>(in_global_memory(record_.update(entry) + place_.first_value())));
    }
  }

  // The entry counts only after `set_count`.
  GDN_DEVICE void append(int entry, const KeySlice& decay, const KeySlice& key,
                         const Quad& u) const {
    if (place_.key_lane == 0 && has_columns())
      store(record_.update(entry) + place_.first_value(), u);
    if (place_.first_value() != 0) return;
    GDN_UNROLL
    for (int quad = 0; quad < kKeyQuads; ++quad) {
      const int first = place_.first_key(quad);
      if (!has_keys(quad)) continue;
      store(record_.key(entry) + first, key[quad]);
      if (first < record_.gates()) store(record_.decay(entry) + first, decay[quad]);
    }
  }

  GDN_DEVICE void set_count(int entries) const {
    if (place_.key_lane != 0 || !has_columns()) return;
    *in_global_memory(record_.counts() + place_.first_value() / kCountColumns) =
        static_cast<uint8_t>(entries);
  }

  // A new base and an empty log. The whole subwarp has to call it.
  GDN_DEVICE void rewrite(Patch& patch) const {
    if (record_.is_int16()) {
      ColumnScales<kQuad> found;
      GDN_UNROLL
      for (int i = 0; i < kPatchKeys * kQuad; ++i)
        found.cover(i % kQuad, patch.row(i / kQuad)[i % kQuad]);
      for (int step = 1; step < place_.lanes.count; step *= 2)
        found.merge(step * place_.lanes.stride);
      if (!has_columns()) return;
      if (place_.key_lane == 0) {
        store(scales(), {found.scale(0), found.scale(1), found.scale(2), found.scale(3)});
      }
      const Quad to_units = {found.to_units(0), found.to_units(1), found.to_units(2),
                             found.to_units(3)};
      for_each_word_row<2>([&](int row, float* words) {
        Words<kQuad> pairs;
        GDN_UNROLL
        for (int v = 0; v < kQuad; ++v) {
          pairs[v] = quantized_pair(patch.row(row)[v], patch.row(row + 1)[v], to_units[v]);
        }
        store_global(words, pairs);
      });
    } else if (has_columns()) {
      for_each_word_row<1>([&](int row, float* words) {
        store_global(words, same_bits<Words<kQuad>>(patch.row(row)));
      });
    }
    set_count(0);
  }

 private:
  static_assert(kQuad == kCountColumns);

  [[nodiscard]] GDN_DEVICE bool is_fixed() const { return place_.shape.heads.fixed; }
  [[nodiscard]] GDN_DEVICE bool has_columns() const {
    return is_fixed() || place_.first_value() < record_.columns();
  }
  [[nodiscard]] GDN_DEVICE bool has_keys(int quad) const {
    return is_fixed() || place_.first_key(quad) < record_.keys();
  }
  [[nodiscard]] GDN_DEVICE float* scales() const {
    return in_global_memory(record_.scales() + place_.first_value());
  }

  // Calls body(row of the patch, its four words), with kKeys keys in a word.
  template <int kKeys, class Body>
  GDN_DEVICE void for_each_word_row(Body body) const {
    float* const first = in_global_memory(record_.base(place_.first_key(0), place_.first_value()));
    GDN_UNROLL
    for (int row = 0; row < kPatchKeys; row += kKeys) {
      const int quad = row / kQuad;
      const int offset = (quad * place_.shape.key_lanes * (kQuad / kKeys) + row % kQuad / kKeys) *
                         CompactHead::kLineWords;
      if (has_keys(quad)) body(row, first + offset);
    }
  }

  [[nodiscard]] GDN_DEVICE KeySlice load_keys(const float* row) const {
    KeySlice keys = {};
    GDN_UNROLL
    for (int quad = 0; quad < kKeyQuads; ++quad) {
      if (has_keys(quad)) keys[quad] = load_floats<kQuad>(row + place_.first_key(quad));
    }
    return keys;
  }

  GDN_DEVICE static void store(float* to, const Quad& x) {
    store_global(in_global_memory(to), same_bits<Words<kQuad>>(x));
  }

  const PatchPlace& place_;
  CompactHead record_;
};

// Of a plain buffer, or in a kernel that has the code for them, of a compact one.

template <bool kCompact>
GDN_DEVICE void load_patch(Patch& patch, const PatchPlace& place, const Tensor& buffer,
                           int64_t slot) {
  if (!kCompact || !buffer.is_compact() || slot < 0) return patch.load(place, buffer, slot);
  const CompactPatch compact(place, buffer, slot);
  compact.expand(patch, compact.fetch(patch));
}

template <bool kCompact>
GDN_DEVICE void store_patch(Patch& patch, const PatchPlace& place, const Tensor& buffer,
                            int64_t slot) {
  if (!kCompact || !buffer.is_compact() || slot < 0) return patch.store(place, buffer, slot);
  CompactPatch(place, buffer, slot).rewrite(patch);
}

// The entries in the log that a sequence may append to, or -1 if it has none. As
// CompactPatch::logged.
GDN_DEVICE int appendable_log(const PatchPlace& place, const Tensor& state_in,
                              const Tensor& state_out, const Sequence& sequence) {
  if (!may_append(state_in, state_out, sequence.read_slot, sequence.write_slot)) return -1;
  return CompactPatch(place, state_in, sequence.read_slot).logged();
}

}  // namespace gdn::gpu::GDN_PLATFORM
