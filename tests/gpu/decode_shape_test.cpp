// The emulator has few multiprocessors, so this asks for the grid that a real card would get.
#include "gpu/decode/launch.hpp"
#include "testing.hpp"

namespace tests {
namespace {

PLAIN_TEST(gpu_decode, one_sequence_fills_the_card) {
  gdn::gpu::DeviceTraits h100 = {};
  h100.multiprocessors = 132;
  for (const int value_heads : {16, 32, 64}) {
    gdn::Problem problem;
    problem.sequences = 1;
    problem.options.value_heads = value_heads;
    const auto shape = gdn::gpu::emulator::decode_shape(problem, h100, {});
    expect(shape.blocks(1, problem.options) == 128, std::to_string(value_heads) + " heads");
  }
}

}  // namespace
}  // namespace tests
