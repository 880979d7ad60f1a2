// A third of a chunk's products only lead to its outputs. Where a block leaves matrix units idle, a
// second warp does those, one turn behind, and the next chunk does not have to wait for them.
#pragma once

#include "gpu/chunked/scan_warp.hpp"

namespace gdn::gpu::GDN_PLATFORM {

// Operands lie lane by lane as they were in the registers. They follow the stages.
template <class Arch, int kKeyTiles, int kParts>
class Handover {
 public:
  using Part = typename Tiles<Arch>::Part;
  using Left = typename Tiles<Arch>::template Operand<kParts>;
  static constexpr int kFirstUpdate = kKeyTiles;

  GDN_DEVICE Handover(const ScanBlock& block, int column, int lane, int chunk)
      : data_(block.stage(block.args.shape.stages()) +
              (column / kTile * 2 + chunk % 2) * handover_bytes(kKeyTiles, kParts)),
        lane_(lane) {}

  GDN_DEVICE void put(int tile, const Left& operand) const {
    GDN_UNROLL
    for (int part = 0; part < kParts; ++part) store_vector(at(tile, part), operand[part]);
  }

  [[nodiscard]] GDN_DEVICE Left get(int tile) const {
    Left operand;
    GDN_UNROLL
    for (int part = 0; part < kParts; ++part) operand[part] = load_vector<Part>(at(tile, part));
    return operand;
  }

  [[nodiscard]] GDN_DEVICE uint32_t& spoilt() const {
    return *reinterpret_cast<uint32_t*>(data_ + (kKeyTiles + kChunkTiles) * kParts * kTileBytes);
  }

 private:
  [[nodiscard]] GDN_DEVICE std::byte* at(int tile, int part) const {
    static_assert(Arch::kLanes * sizeof(Part) == kTileBytes);
    return data_ + (tile * kParts + part) * kTileBytes + lane_ * int{sizeof(Part)};
  }

  std::byte* data_;
  int lane_;
};

template <class Arch, int kKeyTiles, int kKeyParts, int kParts>
GDN_DEVICE void run_output_warp(ScanWarp<Arch, kKeyTiles, kKeyParts, kParts> warp) {
  const ScanBlock& block = warp.block;
  barrier();
  barrier();
  int index = 0;
  GDN_NO_UNROLL
  for (int chunk = 0; chunk < block.chunks(); ++chunk, index = block.next_stage(index)) {
    const Handover<Arch, kKeyTiles, kParts> handover(block, warp.column, warp.tiles.lane, chunk);
    warp.stage = block.stage(index);
    warp.spoilt = handover.spoilt();
    typename decltype(warp)::Tokens outputs = {};
    GDN_UNROLL
    for (int j = 0; j < kKeyTiles; ++j) warp.add_reading(outputs, handover.get(j), j, kQueries);
    warp.stage_outputs(outputs, [&](int s) { return handover.get(handover.kFirstUpdate + s); });
    barrier();
  }
}

}  // namespace gdn::gpu::GDN_PLATFORM
