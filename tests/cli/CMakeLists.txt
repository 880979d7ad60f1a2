# These start the command as a user would, and look only at what it prints and writes.
find_package(nlohmann_json 3 REQUIRED)

add_executable(command_tests
  against_test.cpp bench_test.cpp command_test.cpp gradients_test.cpp shell.cpp wrong_kernel.cpp)
target_link_libraries(command_tests PRIVATE
  gdnkit_harness nlohmann_json::nlohmann_json GTest::gtest_main)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " launcher)
target_compile_definitions(command_tests PRIVATE
  "GDNKIT_COMMAND=\"${launcher} '$<TARGET_FILE:gdnkit_command>'\""
  "GDNKIT_CASES=\"${PROJECT_SOURCE_DIR}/tests/cases\"")
add_dependencies(command_tests gdnkit_command)
add_test(NAME command COMMAND command_tests)

# A cross-built library cannot be preloaded into this machine's shell, nor can a sanitized one.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
  add_library(stand_in_preload MODULE stand_in_preload.c)
  set_target_properties(stand_in_preload PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=all LINK_OPTIONS -fno-sanitize=all
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(command_tests stand_in_preload)
  target_sources(command_tests PRIVATE llama_test.cpp)
  target_link_libraries(command_tests PRIVATE util)
  get_directory_property(bindir_to_libdir
    DIRECTORY ${PROJECT_SOURCE_DIR}/tools DEFINITION bindir_to_libdir)
  target_compile_definitions(command_tests PRIVATE
    "GDNKIT_COMMAND_FILE=\"$<TARGET_FILE:gdnkit_command>\""
    "GDNKIT_STAND_IN=\"$<TARGET_FILE:stand_in_preload>\""
    "GDNKIT_BINDIR_TO_LIBDIR=\"${bindir_to_libdir}\"")
endif()
