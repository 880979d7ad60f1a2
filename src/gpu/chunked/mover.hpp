// The warps of the scan that talk to global memory: they fetch chunks ahead and store the outputs.
// Types and strides end here, and the scanning warps never wait for anything but a barrier.
#pragma once

#include "gpu/chunked/stages.hpp"

namespace gdn::gpu::GDN_PLATFORM {

class Mover {
 public:
  // `thread` is counted among the `threads` movers.
  GDN_DEVICE Mover(const ScanBlock& block, int thread, int threads)
      : block_(block),
        job_(block.job),
        thread_(thread),
        threads_(threads),
        token_(thread % kChunk),
        column_(thread / kChunk * kTile) {}

  // Turn c starts when chunk c - 1 has been scanned, and refills the stage that held it.
  GDN_DEVICE void run() const {
    const int ahead = job_.scan_stages - 1;
    const int64_t chunks = block_.chunks();
    int index = 0;
    GDN_NO_UNROLL
    for (int64_t turn = -ahead; turn <= chunks; ++turn, index = block_.next_stage(index)) {
      if (turn >= 0) hand_over(ahead);
      std::byte* stage = block_.stage(index);
      const bool fetches = turn + ahead < chunks;
      if (fetches) fetch_records(turn + ahead, stage);
      close_copy_group();
      if (column_ < block_.scanning_warps * kTile) {
        if (turn > 0) store_outputs(turn - 1, stage);
        if (fetches) fetch_values(turn + ahead, stage);
      }
      if (ahead == 0 && fetches) hand_over(0);
    }
  }

 private:
  GDN_DEVICE static void hand_over(int ahead) {
    static_assert(kMaxStages == 3);
    if (ahead == 2) {
      await_copies<1>();
    } else {
      await_copies<0>();
    }
    barrier();
  }

  GDN_DEVICE void copy(std::byte* to, const std::byte* from, int bytes) const {
    for (int at = 16 * thread_; at < bytes; at += 16 * threads_) start_copy(to + at, from + at);
  }

  GDN_DEVICE void fetch_records(int64_t chunk, std::byte* stage) const {
    const ChunkStore& store = job_.store;
    const int64_t index = block_.task.first_chunk + chunk;
    const int owner =
        store.format.per_channel ? block_.head : job_.problem.options.key_head_of(block_.head);
    copy(stage, store.key_record(index, owner), store.format.key_record_bytes());
    copy(stage + block_.layout.head_record, store.head_record(index, block_.head),
         store.format.head_record_bytes());
  }

  [[nodiscard]] GDN_DEVICE Plane rows_of(const Tensor& tensor, int64_t chunk) const {
    return token_plane(tensor, block_.task.sequence.index, block_.first_token(chunk),
                       block_.length(chunk), block_.head, job_.problem.options.value_dim);
  }

  [[nodiscard]] GDN_DEVICE Position own_run() const {
    return {token_, block_.first_value + column_};
  }

  // A thread refills only the values whose outputs it has just taken, so movers need no barrier.
  GDN_DEVICE void fetch_values(int64_t chunk, std::byte* stage) const {
    const Plane rows = rows_of(job_.problem.v, chunk);
    const Position own = own_run();
    const int later_token = token_ + 2 * kChunk;
    if (chunk * kChunk + later_token < block_.task.sequence.length && own.column < rows.columns) {
      prefetch(rows.address(later_token, own.column));
    }
    store_floats(block_.value(stage, token_, column_),
                 load_runs<1, kTile>(rows, [&](int) { return own; })[0]);
  }

  GDN_DEVICE void store_outputs(int64_t chunk, std::byte* stage) const {
    const Runs<1, kTile> outputs = {load_floats<kTile>(block_.value(stage, token_, column_))};
    store_runs(
        rows_of(job_.problem.o, chunk), [&](int) { return own_run(); }, outputs);
  }

  const ScanBlock& block_;
  const Job& job_;
  int thread_, threads_;
  int token_, column_;
};

}  // namespace gdn::gpu::GDN_PLATFORM
