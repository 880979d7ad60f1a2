cmake_minimum_required(VERSION 3.22)
project(gdnkit VERSION 0.2.0 LANGUAGES C CXX DESCRIPTION "Gated DeltaNet kernels")

if(MSVC)
  message(FATAL_ERROR "gdnkit: the kernels need GCC or Clang. Build the DLL with MinGW-w64, and link "
    "that from MSVC.")
endif()

# An engine on Windows seldom uses MinGW's OpenMP, so there is no team to share.
string(COMPARE NOTEQUAL "${CMAKE_SYSTEM_NAME}" Windows openmp_by_default)
option(GDNKIT_OPENMP "Take threads from OpenMP where it is found" ${openmp_by_default})
option(GDNKIT_TOOLS "Build the gdnkit command and the GPU emulator" OFF)
option(GDNKIT_TESTS "Build the tests and examples" OFF)
option(GDNKIT_FUZZ "With GDNKIT_TESTS, clang and a sanitizer: build the fuzzers" OFF)
option(GDNKIT_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(GDNKIT_WERROR "Treat warnings as errors" OFF)
set(GDNKIT_GGML_ROOT "" CACHE PATH "Build the ggml integration against this llama.cpp or ggml")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow>")
if(GDNKIT_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>")
endif()

if(MINGW)
  add_link_options(-static)  # so that programs and the DLL need only Windows' own DLLs
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC spills wide vectors with aligned moves, to a stack that on Windows it does not align.
    add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wa,-muse-unaligned-vector-move>")
  endif()
endif()

if(GDNKIT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link
    -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/uncovered.txt)
endif()

if(GDNKIT_TESTS)
  enable_testing()
endif()

add_subdirectory(src)
if(GDNKIT_TOOLS OR GDNKIT_TESTS)
  add_subdirectory(tools)
endif()
if(GDNKIT_TESTS)
  add_subdirectory(tests)
endif()
if(GDNKIT_GGML_ROOT OR GDNKIT_TOOLS OR GDNKIT_TESTS)
  add_subdirectory(integrations/ggml)
endif()
if(GDNKIT_INSTALL)
  include(cmake/Install.cmake)
endif()
