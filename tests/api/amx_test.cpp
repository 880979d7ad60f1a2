// Linux's permission for AMX belongs to the process, so each test starts one of its own.
#if defined(__x86_64__) && defined(__linux__)

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "rig.hpp"

namespace api_test {
namespace {

// Whether the process may use tiles, or with kSupported whether it could ask to.
constexpr int kSupported = 0x1021, kPermitted = 0x1022;
bool tiles_are(int question) {
  uint64_t features = 0;
  return syscall(SYS_arch_prctl, question, &features) == 0 && (features >> 18 & 1) != 0;
}

void report_a_prefill(gdn_precision precision) {
  Rig rig(1, 2, 16, 16);
  rig.config.precision = precision;
  rig.with_sequences({40}).prepare();
  const bool ran = rig.perform(gdn_run) == GDN_OK;
  const gdnkit::KernelInfo chosen = gdnkit::Plan(rig.config).kernel_for(40);
  std::fprintf(stderr, "%s, %s: %s; ", tiles_are(kPermitted) ? "permitted" : "not permitted",
               chosen.name, chosen.reason);
  if (!ran) std::_Exit(1);
}

class Amx : public testing::Test {
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    if (!tiles_are(kSupported)) GTEST_SKIP() << "this machine has no AMX";
  }
};

TEST_F(Amx, OnlyAFastPlanAsksForPermission) {
  const auto both = [] {
    report_a_prefill(GDN_PRECISION_PRECISE);
    report_a_prefill(GDN_PRECISION_FAST);
    std::_Exit(0);
  };
  EXPECT_EXIT(both(), testing::ExitedWithCode(0),
              "not permitted, avx512-chunked: .*precision=fast; permitted, amx-chunked");
}

TEST_F(Amx, ARefusalLeavesTheOtherKernels) {
  const auto refused = [] {
    static char too_small_for_tiles[8192];
    const stack_t stack = {too_small_for_tiles, 0, sizeof too_small_for_tiles};
    sigaltstack(&stack, nullptr);
    report_a_prefill(GDN_PRECISION_FAST);
    std::fputs(gdnkit::kernels().front().reason, stderr);
    std::_Exit(0);
  };
  EXPECT_EXIT(refused(), testing::ExitedWithCode(0),
              "not permitted, avx512-chunked: AMX is unavailable.*; Linux refused AMX");
}

}  // namespace
}  // namespace api_test

#endif
