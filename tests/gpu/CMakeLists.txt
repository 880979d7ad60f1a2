# These join the tests that every kernel takes, in the same program.
target_sources(kernel_tests PRIVATE
  compact_launches_test.cpp
  decode_test.cpp
  faults_test.cpp
  hip_targets_test.cpp
  launches_test.cpp
  long_calls_test.cpp
  workspace_test.cpp)
target_include_directories(kernel_tests PRIVATE ../kernels)

if(TARGET gdnkit_emulator)
  target_sources(kernel_tests PRIVATE amd_layouts_test.cpp decode_shape_test.cpp emulator_test.cpp)
endif()
