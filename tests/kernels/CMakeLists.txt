add_executable(kernel_tests
  ancestry_test.cpp
  backward_test.cpp
  bad_indices_test.cpp
  case_file_test.cpp
  compact_calls.cpp
  compact_test.cpp
  dispatch_test.cpp
  drafts_test.cpp
  faults_test.cpp
  harness_test.cpp
  kernel.cpp
  layer_test.cpp
  main.cpp
  matrix_units_test.cpp
  placements.cpp
  precision_test.cpp
  random_calls.cpp
  recurrence_test.cpp
  server_test.cpp
  serving_test.cpp
  threads_test.cpp)
target_link_libraries(kernel_tests PRIVATE gdnkit_harness GTest::gtest Threads::Threads)
target_include_directories(kernel_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(kernel_tests PRIVATE
  GDNKIT_CASES_DIRECTORY="${PROJECT_SOURCE_DIR}/tests/cases")

function(add_kernel_tests name filter)
  add_test(NAME kernels.${name} COMMAND kernel_tests --gtest_brief=1 --gtest_filter=${filter})
  # Idle OpenMP workers must not spin while other tests want the cores.
  set_tests_properties(kernels.${name} PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;${ARGN}")
endfunction()

add_kernel_tests(cpu.0 "cpu/*" GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=0)
add_kernel_tests(cpu.1 "cpu/*" GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=1)
add_kernel_tests(emulator.0 "emulator/*" GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=0)
add_kernel_tests(emulator.1 "emulator/*" GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=1)
add_kernel_tests(rest "-cpu/*:emulator/*")
