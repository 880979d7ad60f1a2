# These join the tests that every kernel takes, in the same program.
target_sources(kernel_tests PRIVATE faults_test.cpp launches_test.cpp)
target_include_directories(kernel_tests PRIVATE ../kernels)
target_sources(kernel_tests PRIVATE hip_targets_test.cpp)

if(TARGET gdnkit_emulator)
  target_sources(kernel_tests PRIVATE amd_layouts_test.cpp emulator_test.cpp)
endif()
