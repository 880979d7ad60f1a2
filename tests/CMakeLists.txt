if(CMAKE_CROSSCOMPILING)
  # The distribution's GoogleTest is built for the host, but it ships its sources too.
  set(GDNKIT_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's sources, for a cross build")
  set(gtest ${GDNKIT_GTEST_SOURCE}/googletest)
  add_library(gtest STATIC ${gtest}/src/gtest-all.cc)
  add_library(gtest_main STATIC EXCLUDE_FROM_ALL ${gtest}/src/gtest_main.cc)
  target_include_directories(gtest SYSTEM PUBLIC ${gtest}/include PRIVATE ${gtest})
  target_compile_options(gtest PRIVATE -O0 -w)
  target_link_libraries(gtest_main PUBLIC gtest)
  add_library(GTest::gtest ALIAS gtest)
  add_library(GTest::gtest_main ALIAS gtest_main)
else()
  find_package(GTest REQUIRED)
endif()
find_package(Threads REQUIRED)

# Tests spend their time in the library, and optimising them would triple the time to build them.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O0>")

add_executable(engine_loop ${PROJECT_SOURCE_DIR}/examples/engine_loop.c)
target_link_libraries(engine_loop PRIVATE gdnkit::gdnkit)
set_target_properties(engine_loop PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
add_test(NAME examples.engine_loop COMMAND engine_loop)

add_subdirectory(kernels)
add_subdirectory(gpu)
add_subdirectory(api)
add_subdirectory(packaging)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(fuzz)
  add_subdirectory(cli)
endif()

# One translation unit each is several times faster to build and to lint from scratch.
option(GDNKIT_UNITY_TESTS "Compile the larger test programs and the tools as one file each" OFF)
foreach(target kernel_tests api_tests command_tests gdnkit_command gdnkit_harness)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES
      UNITY_BUILD ${GDNKIT_UNITY_TESTS} UNITY_BUILD_BATCH_SIZE 0)
  endif()
endforeach()
