# These start the command as a user would, and look only at what it prints and writes.
find_package(nlohmann_json 3 REQUIRED)

add_executable(command_tests against_test.cpp command_test.cpp shell.cpp wrong_kernel.cpp)
target_link_libraries(command_tests PRIVATE
  gdnkit_harness nlohmann_json::nlohmann_json GTest::gtest_main)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " launcher)
target_compile_definitions(command_tests PRIVATE
  "GDNKIT_COMMAND=\"${launcher} '$<TARGET_FILE:gdnkit_command>'\""
  "GDNKIT_CASES=\"${PROJECT_SOURCE_DIR}/tests/cases\"")
add_dependencies(command_tests gdnkit_command)
add_test(NAME command COMMAND command_tests)
