add_library(own_team OBJECT ${PROJECT_SOURCE_DIR}/src/api/threads/own_team.cpp)
target_include_directories(own_team PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(own_team PUBLIC Threads::Threads)
set_target_properties(own_team PROPERTIES CXX_VISIBILITY_PRESET hidden)
add_executable(own_team_tests own_team_test.cpp)
target_link_libraries(own_team_tests PRIVATE own_team GTest::gtest)
add_test(NAME own_team COMMAND own_team_tests)

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)  # the rest forks, and reads /proc
  return()
endif()

add_library(team_module MODULE team_module.cpp)
target_link_libraries(team_module PRIVATE own_team)
add_dependencies(own_team_tests team_module)
target_link_libraries(own_team_tests PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(own_team_tests PRIVATE "GDNKIT_TEAM_MODULE=\"$<TARGET_FILE:team_module>\"")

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
