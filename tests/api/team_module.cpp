// A library with a team in it, for own_team_test.cpp to load and unload.
#include "api/threads/team.hpp"

extern "C" [[gnu::visibility("default")]] void use_team(int threads) {
  const gdn_task nothing = [](void* /*data*/, int32_t /*share*/) {};
  gdn::run_on_team(threads, threads, nothing, nullptr);
}
