// The sizes of compact slots, and what is refused of their views.
#include <gtest/gtest.h>

#include <set>

#include "rig.hpp"

namespace api_test {
namespace {

TEST(CompactSlots, EachFormatOfAPlanHasItsOwnSize) {
  for (const int key_dim : {1, 16, 17, 32, 64, 96, 128, 512}) {
    for (const int value_dim : {1, 16, 48, 64, 192, 512}) {
      for (const int per_channel_gate : {0, 1}) {
        gdnkit::Config config = Rig(1, 1 + key_dim % 3, key_dim, value_dim).config;
        config.per_channel_gate = per_channel_gate;
        const gdnkit::Plan plan(config);
        std::set<size_t> sizes;
        for (int deferred = 0; deferred <= GDN_MAX_DEFERRED; ++deferred) {
          sizes.insert(plan.slot_size(GDN_STORAGE_FLOAT32, deferred));
          sizes.insert(plan.slot_size(GDN_STORAGE_INT16, deferred));
        }
        EXPECT_EQ(sizes.size(), 2U * (GDN_MAX_DEFERRED + 1)) << key_dim << " x " << value_dim;
      }
    }
  }
}

TEST(CompactSlots, Int16TakesUnderTwoThirdsOfAPlainState) {
  const gdnkit::Plan plan(Rig(16, 32, 128, 128).config);
  constexpr double kPlainBytes = 32 * 128 * 128 * sizeof(float);
  EXPECT_LE(static_cast<double>(plan.slot_size(GDN_STORAGE_INT16, 8)), 0.65 * kPlainBytes);
  EXPECT_LE(static_cast<double>(plan.slot_size(GDN_STORAGE_INT16, 0)), 0.51 * kPlainBytes);
}

TEST(CompactSlots, ABadFormatHasNoSize) {
  gdnkit::Config config = plain_rig().config;
  const auto message = [&](int32_t storage, int32_t deferred) {
    size_t bytes = 7;
    EXPECT_EQ(gdn_slot_size(gdnkit::Plan(config).get(), storage, deferred, &bytes),
              GDN_INVALID_ARGUMENT);
    EXPECT_EQ(bytes, 7U);
    return std::string(gdn_last_error());
  };
  EXPECT_EQ(message(2, 8), "storage: found 2, expected 0 to 1");
  EXPECT_EQ(message(GDN_STORAGE_INT16, 17), "deferred: found 17, expected 0 to 16");
  EXPECT_EQ(message(GDN_STORAGE_INT16, -1), "deferred: found -1, expected 0 to 16");
  config.precision = GDN_PRECISION_REPRODUCIBLE;
  EXPECT_TRUE(message(GDN_STORAGE_FLOAT32, 0).starts_with("plan: found compact slots with prec"));
}

TEST(CompactSlots, ACopyWithoutListsTakesAllOfItsSource) {
  Rig rig = plain_rig();
  const gdn_view plain = rig.call.state_in;
  const Floats states = floats_of(plain);
  const gdn_view compact = rig.with_compact_pool(GDN_STORAGE_FLOAT32, 2).call.state_in;
  rig.call = {};
  rig.call.state_in = plain;
  rig.call.state_out = compact;
  ASSERT_EQ(rig.prepare().perform(gdn_copy_states), GDN_OK) << gdn_last_error();
  rig.call.state_in = compact;
  rig.call.state_out = rig.zeros({plain.shape, plain.shape + plain.rank});
  ASSERT_EQ(rig.perform(gdn_copy_states), GDN_OK) << gdn_last_error();
  EXPECT_EQ(floats_of(rig.call.state_out), states);

  --rig.call.state_out.shape[0];
  ASSERT_EQ(rig.perform(gdn_copy_states), GDN_INVALID_ARGUMENT);
  EXPECT_TRUE(
      std::string(gdn_last_error()).starts_with("state_out: found 7 slots, expected at least 8"));
}

TEST(CompactSlots, ACopyMovesStatesWithinAPoolOrClearsThem) {
  Rig rig = plain_rig();
  rig.with_compact_pool(GDN_STORAGE_FLOAT32, 8).prepare();
  ASSERT_EQ(rig.perform(gdn_run), GDN_OK);
  const gdn_view pool = rig.call.state_in;
  const auto copy = [&](const gdn_view& from, int64_t read, const gdn_view& to, int64_t write) {
    rig.call = {};
    rig.call.state_in = from;
    rig.call.state_out = to;
    rig.call.read_slots = rig.indices({read});
    rig.call.write_slots = rig.indices({write});
    EXPECT_EQ(rig.perform(gdn_copy_states), GDN_OK) << gdn_last_error();
  };
  const auto state = [&](int64_t slot) {
    copy(pool, slot, rig.zeros({1, 4, 8, 6}), 0);
    return floats_of(rig.call.state_out);
  };
  const Floats logged = state(0);
  ASSERT_NE(logged, Floats(logged.size()));
  copy(pool, 0, pool, 5);
  EXPECT_EQ(state(5), logged);
  copy({}, -1, pool, 0);
  EXPECT_EQ(state(0), Floats(logged.size()));
}

}  // namespace
}  // namespace api_test
