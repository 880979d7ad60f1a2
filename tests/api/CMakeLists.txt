add_library(api_rig STATIC rig.cpp)
target_include_directories(api_rig PUBLIC .)
target_link_libraries(api_rig PUBLIC gdnkit)

add_executable(api_tests
  amx_test.cpp compact_test.cpp plans_test.cpp reference_test.cpp refusals_test.cpp views_test.cpp)
target_link_libraries(api_tests PRIVATE api_rig GTest::gtest_main)
add_test(NAME api COMMAND api_tests)

# On its own, so that ThreadSanitizer has little to build.
add_executable(api_thread_tests threads_test.cpp)
target_link_libraries(api_thread_tests PRIVATE api_rig GTest::gtest_main Threads::Threads)
add_test(NAME api_threads COMMAND api_thread_tests)

include(CheckFunctionExists)
check_function_exists(__libc_malloc GDNKIT_HAS_GLIBC)
if(GDNKIT_HAS_GLIBC AND NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)  # they own the allocator
  add_executable(api_allocation_test allocation_test.cpp)
  target_link_libraries(api_allocation_test PRIVATE api_rig)
  add_test(NAME api_allocation COMMAND api_allocation_test)
endif()
