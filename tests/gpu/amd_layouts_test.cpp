// The emulator's AMD fragment layouts against checksums of the tables that AMD's matrix instruction
// calculator prints for the bf16 16x16x16 product.
#include "gpu/emulator/layouts.hpp"
#include "kernel.hpp"

namespace tests {
namespace {

using namespace gdn::gpu::emulator;

// 64-bit FNV-1a over one byte each of lane, element, row and column, by rising lane and element.
uint64_t checksum(gdn::gpu::Position (*place)(int, int), int lanes, int elements) {
  uint64_t hash = 0xcbf29ce484222325;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int element = 0; element < elements; ++element) {
      const auto [row, column] = place(lane, element);
      for (const int byte : {lane, element, row, column}) hash = (hash ^ byte) * 0x100000001b3;
    }
  }
  return hash;
}

template <class Layout>
void expect_tables(uint64_t a, uint64_t b, uint64_t c) {
  expect(checksum(Layout::a, Layout::kLanes, Layout::kA) == a, "the layout of A differs");
  expect(checksum(Layout::b, Layout::kLanes, Layout::kB) == b, "the layout of B differs");
  expect(checksum(Layout::c, Layout::kLanes, Layout::kC) == c, "the layout of C and D differs");
}

PLAIN_TEST(amd_layouts, cdna2) {
  expect_tables<MfmaLayout>(0x273858ec53cb5c65, 0x3cf59ce9e93204e5, 0x3cf59ce9e93204e5);
}

PLAIN_TEST(amd_layouts, cdna3) {
  expect_tables<MfmaLayout>(0x273858ec53cb5c65, 0x3cf59ce9e93204e5, 0x3cf59ce9e93204e5);
}

PLAIN_TEST(amd_layouts, rdna3) {
  expect_tables<Rdna3Layout>(0x218edfa2c941a3a5, 0x46afa99e708b1065, 0xe407d8a859ee72a5);
}

PLAIN_TEST(amd_layouts, rdna4) {
  expect_tables<Rdna4Layout>(0x6918230ccac13e65, 0xe62a7d11eef2a4a5, 0xe460b40e917c4f25);
}

}  // namespace
}  // namespace tests
