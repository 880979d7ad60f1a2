// The warps of the scan that talk to global memory: they fetch chunks ahead and store the outputs.
// Types and strides end here, and the scanning warps never wait for anything but a barrier.
//
// A turn must not take longer than scanning a chunk, so addresses only ever step forward.
#pragma once

#include "gpu/chunked/stages.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// One kind of record, chunk after chunk. A subwarp copies it in bursts of kPieces, at constant
// offsets.
template <int kPieces>
struct RecordCursor {
  static constexpr int kBurst = kPieces * kRecordPiece;
  static_assert(kRecordPiece == 16 * kSubwarp);

  const std::byte* next;
  int64_t step;
  int bytes;  // a multiple of kBurst

  GDN_DEVICE void fetch(std::byte* to, int thread, int threads) {
    const std::byte* from = in_global_memory(next);
    GDN_NO_UNROLL
    for (int at = thread / kSubwarp * kBurst + thread % kSubwarp * 16; at < bytes;
         at += threads / kSubwarp * kBurst) {
      GDN_UNROLL
      for (int i = 0; i < kBurst; i += kRecordPiece) start_copy(to + at + i, from + at + i);
    }
    next += step;
  }
};

// A thread's 16 values of one token, chunk after chunk.
struct RunCursor {
  Plane row;
  int64_t tokens_left;  // this one included

  GDN_DEVICE RunCursor(const ScanBlock& block, const Tensor& tensor, bool in_workspace,
                       Position own) {
    const ScanTask& task = block.task;
    const int64_t first = in_workspace ? task.first_record * kChunk : task.start;
    row = token_plane(tensor, task.sequence, first + own.row, 1, block.head,
                      block.args.options.value_dim)
              .from({0, block.first_value + own.column});
    tokens_left = tensor && row.columns > 0 ? block.tokens - own.row : 0;
    row.rows = 1;
  }

  GDN_DEVICE void advance() {
    row.data += kChunk * row.row_bytes;
    tokens_left -= kChunk;
  }
};

class Mover {
 public:
  // `thread` is counted among the `movers`. Where they outnumber the scanners, the rest take over
  // the records, so that those are under way while the first ones wait for their values.
  GDN_DEVICE Mover(const ScanBlock& block, int thread, int movers, int scanners)
      : block_(block),
        copier_(movers > scanners ? thread - scanners : thread),
        copiers_(movers > scanners ? movers - scanners : movers),
        own_{thread % kChunk, thread / kChunk * kTile},
        values_(block, block.args.v, block.args.v_in_workspace, own_),
        outputs_(block, block.args.o, block.args.o_in_workspace, own_) {
    const ChunkStore& store = block.args.store;
    const int owner =
        store.format.per_channel ? block.head : key_head_of(block.args.options, block.head);
    const int key_bytes = store.format.key_record_bytes();
    const int head_bytes = store.format.head_record_bytes();
    keys_ = {store.key_record(block.task.first_record, owner),
             int64_t{key_bytes} * store.key_owners, key_bytes};
    heads_ = {store.head_record(block.task.first_record, block.head),
              int64_t{head_bytes} * store.value_heads, head_bytes};
  }

  // A thread refills only the values whose outputs it has just taken, so movers need no barrier
  // between the two.
  GDN_DEVICE void run() {
    const auto [warps, ahead, lag] = block_.args.shape;
    const int chunks = block_.chunks();
    int index = 0;
    GDN_NO_UNROLL
    for (int turn = -ahead; turn <= chunks + lag; ++turn, index = block_.next_stage(index)) {
      if (turn >= 0) hand_over(ahead);
      std::byte* stage = block_.stage(index);
      const bool fetches = turn + ahead < chunks;
      if (own_.column < warps * kTile) {
        float* staged = block_.value(stage, own_.row, own_.column);
        if (turn > lag) store_outputs(staged);
        if (fetches) fetch_values(staged);
      }
      if (fetches && copier_ >= 0) {
        keys_.fetch(stage, copier_, copiers_);
        heads_.fetch(stage + block_.layout.head_record, copier_, copiers_);
      }
      close_copy_group();
      if (ahead == 0 && fetches) hand_over(0);
    }
  }

 private:
  GDN_DEVICE static void hand_over(int ahead) {
    static_assert(kMostChunksAhead == 2);
    if (ahead == 2) {
      await_copies<1>();
    } else {
      await_copies<0>();
    }
    barrier();
  }

  GDN_DEVICE void fetch_values(float* staged) {
    constexpr int kLead = 2 * kChunk;
    if (values_.tokens_left > kLead) prefetch(values_.row.at(kLead, 0));
    Floats<kTile> run = {};
    if (values_.tokens_left > 0) run = load_run<kTile>(values_.row, {0, 0});
    store_floats(staged, run);
    values_.advance();
  }

  GDN_DEVICE void store_outputs(const float* staged) {
    if (outputs_.tokens_left > 0) store_run(outputs_.row, {0, 0}, load_floats<kTile>(staged));
    outputs_.advance();
  }

  const ScanBlock& block_;
  int copier_, copiers_;  // its place among the threads that fetch records, and their number
  Position own_;          // a token of the chunk, and a value of the block
  RunCursor values_, outputs_;
  RecordCursor<8> keys_;   // the smallest matrix of keys is eight pieces
  RecordCursor<3> heads_;  // the factors and each part of a triangle are three pieces
};

}  // namespace gdn::gpu::GDN_PLATFORM
