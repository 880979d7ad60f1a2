// Which code of a build an AMD GPU gets.
#include "gpu/hip_targets.hpp"

#include <gtest/gtest.h>

namespace {

using gdn::gpu::hip::has_matrix_units;
using gdn::gpu::hip::target_for;

TEST(hip_targets, a_processor_is_matched_by_its_whole_name) {
  EXPECT_EQ(target_for("gfx942:sramecc+:xnack-", "gfx90a,gfx942,gfx1100"), "gfx942");
  EXPECT_EQ(target_for("gfx1100", "gfx90a,gfx942,gfx1100"), "gfx1100");
  EXPECT_EQ(target_for("gfx1103", "gfx1100,gfx1101"), "");
  EXPECT_EQ(target_for("gfx110", "gfx1100"), "");
  EXPECT_EQ(target_for("", "gfx1100"), "");
}

TEST(hip_targets, a_generic_target_serves_its_family_alone) {
  const char* build = "gfx9-generic,gfx9-4-generic,gfx10-3-generic,gfx11-generic,gfx12-generic";
  EXPECT_EQ(target_for("gfx906:sramecc-:xnack-", build), "gfx9-generic");
  EXPECT_EQ(target_for("gfx950:sramecc+:xnack-", build), "gfx9-4-generic");
  EXPECT_EQ(target_for("gfx1036", build), "gfx10-3-generic");
  EXPECT_EQ(target_for("gfx1103", build), "gfx11-generic");
  EXPECT_EQ(target_for("gfx1152", build), "gfx11-generic");
  EXPECT_EQ(target_for("gfx1200", build), "gfx12-generic");
  for (const char* outsider : {"gfx908", "gfx90a", "gfx1010", "gfx1170", "gfx1250"}) {
    EXPECT_EQ(target_for(outsider, build), "") << outsider;
  }
  EXPECT_EQ(target_for("gfx1170", "gfx11-generic,gfx11-7-generic"), "gfx11-7-generic");
}

TEST(hip_targets, code_for_the_processor_goes_before_generic_code) {
  EXPECT_EQ(target_for("gfx1101", "gfx11-generic,gfx1101"), "gfx1101");
  EXPECT_EQ(target_for("gfx1101", "gfx1101,gfx11-generic"), "gfx1101");
}

TEST(hip_targets, the_features_of_a_target_must_be_those_of_the_gpu) {
  const char* gpu = "gfx942:sramecc+:xnack-";
  EXPECT_EQ(target_for(gpu, "gfx942:xnack+,gfx942:xnack-"), "gfx942");
  EXPECT_EQ(target_for(gpu, "gfx942:xnack+"), "");
  EXPECT_EQ(target_for(gpu, "gfx942:sramecc+:xnack+,gfx9-4-generic:xnack-"), "gfx9-4-generic");
}

TEST(hip_targets, matrix_instructions_go_with_the_code) {
  for (const char* with : {"gfx90a", "gfx942", "gfx950", "gfx9-4-generic", "gfx1102", "gfx1150",
                           "gfx11-generic", "gfx1170", "gfx1200", "gfx12-generic"}) {
    EXPECT_TRUE(has_matrix_units(with)) << with;
  }
  for (const char* without :
       {"gfx908", "gfx9-generic", "gfx1030", "gfx10-3-generic", "gfx1250", "gfx12-5-generic"}) {
    EXPECT_FALSE(has_matrix_units(without)) << without;
  }
}

}  // namespace
