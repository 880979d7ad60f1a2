// One subwarp turns a chunk's gates and dot products into a value head's record: the WY form of the
// chunk, by the UT transform. Lane t has token t.
//
// With d(t,s) the decay from just after s to just after t, d(t) that from the incoming state S0,
// and s running over the ancestors of t:
//
//   r_t = v_t - d(t) S0^T k_t
//   u_t = beta_t (r_t - sum over s < t of d(t,s) (k_t . k_s) u_s)    so  U = ut_transform R
//   o_t = d(t) S0^T q_t + sum over s <= t of d(t,s) (q_t . k_s) u_s  so  O = ... + attention U
//
// Every d is a running product, never a quotient, so a decay may be as small as it likes.
// With per-channel gates the decays are inside the dot products already, and all d here are 1.
#pragma once

#include "gpu/chunked/chunk.hpp"

namespace gdn::gpu::GDN_PLATFORM {

static_assert(kChunk == kSubwarp);

struct alignas(16) HeadScratch {
  float coupling[kChunk][kChunk];  // [s][t]: beta_t d(t,s) (k_t . k_s)
  float decay[kChunk];
  float beta[kChunk];
};

class HeadRecordWriter {
 public:
  GDN_DEVICE HeadRecordWriter(const ChunkView& chunk, const ChunkScratch& common, HeadScratch& own,
                              int head)
      : chunk_(chunk),
        format_(chunk.format),
        common_(common),
        own_(own),
        head_(head),
        t_(opaque(chunk.block.thread) & (kSubwarp - 1)),
        record_(chunk.head_record(head)) {}

  GDN_DEVICE void write() const {
    load_gates();
    subwarp_barrier();
    weigh_products();
    subwarp_barrier();
    invert();
    chunk_.for_each_target(common_, head_, [&](uint32_t lineage, Target& target, uint16_t*) {
      write_target(lineage, target);
    });
    factors().lineage[t_] = common_.lineage[t_];
    factors().first_snapshot[t_] = common_.first_snapshot[t_];
    if (t_ == 0) factors().snapshot_tokens = chunk_.snapshot_tokens(common_);
    subwarp_barrier();  // the subwarp's next head reuses the scratch
  }

 private:
  using Row = Floats<kChunk>;

  [[nodiscard]] GDN_DEVICE Factors& factors() const { return *reinterpret_cast<Factors*>(record_); }

  GDN_DEVICE void load_gates() const {
    const Journal& journal = chunk_.args.journal;
    const int64_t token = chunk_.tokens.start + t_;
    float decay = 1;
    float beta = 0;
    if (t_ < chunk_.length()) {
      const Gates gates = Gates::of(chunk_.args.source, chunk_.tokens.sequence, token, head_, 0);
      beta = gates.strength(chunk_.options);
      if (!format_.per_channel) {
        decay = gates.decay(chunk_.options);
        if (journal) *journal.decay(head_, token) = decay;
      }
    }
    own_.decay[t_] = decay;
    own_.beta[t_] = beta;
  }

  // Walks from t up through its ancestors.
  GDN_DEVICE void weigh_products() const {
    const uint32_t lineage = common_.lineage[t_];
    const float query_norm = common_.norm[kQuery][t_];
    const float key_norm = common_.norm[kKey][t_];
    const float strength = own_.beta[t_] * key_norm;
    Row attention;
    float d = 1;
    bool finite = true;
    GDN_UNROLL
    for (int s = kChunk - 1; s >= 0; --s) {
      const bool related = has_bit(lineage, s);
      const float weight = d * common_.norm[kKey][s];
      const float with_query = query_norm * (weight * common_.gram[kQuery][s][t_]);
      const float with_key = strength * (weight * common_.gram[kKey][s][t_]);
      attention[s] = related ? with_query : 0;
      const float coupling = related && s != t_ ? with_key : 0;
      finite = finite && is_finite_in_bf16(coupling);
      own_.coupling[s][t_] = finite ? coupling : 0;
      d *= related ? own_.decay[s] : 1;
    }
    factors().query_weight[t_] = d * query_norm;
    factors().key_weight[t_] = finite ? d * key_norm : not_a_number();
    store_row(format_.attention(record_), attention);
  }

  // Row t of ut_transform = (I + coupling)^-1 diag(beta), by substitution in fp32. A series for the
  // inverse would be shorter, and blows up when keys repeat.
  GDN_DEVICE void invert() const {
    Row row;
    GDN_UNROLL
    for (int s = kChunk - 1; s >= 0; --s) {
      const Row column = load_floats<kChunk>(own_.coupling[s]);
      float x = s == t_ ? 1 : 0;
      GDN_UNROLL
      for (int r = kChunk - 1; r > s; --r) x = fma(-row[r], column[r], x);
      row[s] = x;
    }
    const Row beta = load_floats<kChunk>(own_.beta);
    const uint32_t lineage = common_.lineage[t_];
    GDN_UNROLL
    for (int s = 0; s < kChunk; ++s) row[s] = has_bit(lineage, s) ? row[s] * beta[s] : 0;
    store_row(format_.ut_transform(record_), row);
  }

  GDN_DEVICE void write_target(uint32_t lineage, Target& target) const {
    const Row decay = load_floats<kChunk>(own_.decay);
    float weight = 0;
    float d = 1;
    GDN_UNROLL
    for (int s = kChunk - 1; s >= 0; --s) {
      weight = s == t_ ? d : weight;
      d *= has_bit(lineage, s) ? decay[s] : 1;
    }
    target.weight[t_] = has_bit(lineage, t_) ? weight * common_.norm[kKey][t_] : 0;
    static_assert(kMaxChunkedKeyDim == 4 * kSubwarp);
    if (!format_.per_channel) store_floats(target.decay + 4 * t_, Floats<4>{d, d, d, d});
  }

  GDN_DEVICE void store_row(uint16_t* triangle, const Row& row) const {
    const auto runs = same_bits<Runs<kChunk / 8, 8>>(row);
    GDN_UNROLL
    for (int s = 0; s < kChunk; s += 8) {
      if (s / kTile > t_ / kTile) continue;
      store_in_tile(triangle + triangle_offset(t_ / kTile, s / kTile, format_.parts), t_, s,
                    runs[s / 8], format_.parts);
    }
  }

  const ChunkView& chunk_;
  const ChunkFormat& format_;
  const ChunkScratch& common_;
  HeadScratch& own_;
  int head_;
  int t_;  // opaque, or what follows from it stays in registers from head to head, and spills
  std::byte* record_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
