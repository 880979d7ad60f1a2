# These join the tests that every kernel takes, in the same program.
target_sources(kernel_tests PRIVATE faults_test.cpp launches_test.cpp)
target_include_directories(kernel_tests PRIVATE ../kernels)

if(TARGET gdnkit_emulator)
  # The tables are AMD's, so they are kept outside the checkout.
  file(GLOB neighbours ${PROJECT_SOURCE_DIR}/../*/matrix-layouts)
  find_path(GDNKIT_MATRIX_LAYOUTS rdna4_bf16_16x16x16_A.csv PATHS ${neighbours} NO_DEFAULT_PATH
    DOC "Tables from AMD's matrix instruction calculator, to check the emulator against")
  target_sources(kernel_tests PRIVATE amd_layouts_test.cpp emulator_test.cpp)
  target_include_directories(kernel_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set_source_files_properties(amd_layouts_test.cpp TARGET_DIRECTORY kernel_tests
    PROPERTIES COMPILE_DEFINITIONS GDNKIT_MATRIX_LAYOUTS="${GDNKIT_MATRIX_LAYOUTS}")
endif()
