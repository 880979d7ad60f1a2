# The Python package's extension module, command and preload library. pyproject.toml starts here.
cmake_minimum_required(VERSION 3.22)
project(gdnkit_python LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

set(GDNKIT_EMULATOR_BUILD "" CACHE PATH
  "For tests: link the library with the GPU emulator that `make` has built in this directory")
option(GDNKIT_WHEEL "For other machines: insist on the command, and carry OpenMP's runtime" OFF)

if(GDNKIT_WHEEL)
  set(GDNKIT_TOOLS ON)
  set(GDNKIT_HIP OFF)  # it would bring all of ROCm into the wheel
elseif(NOT DEFINED GDNKIT_TOOLS AND NOT SKBUILD_STATE STREQUAL editable)
  find_package(CLI11 2 QUIET)
  find_package(nlohmann_json 3.9 QUIET)
  if(CLI11_FOUND AND nlohmann_json_FOUND)
    set(GDNKIT_TOOLS ON)
  elseif(UNIX)
    install(PROGRAMS command-left-out DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME gdnkit)
  endif()
endif()

# Linked statically, so that the package is one file with no library to find at run time.
if(NOT GDNKIT_EMULATOR_BUILD)
  set(BUILD_SHARED_LIBS OFF)
  set(CMAKE_DISABLE_FIND_PACKAGE_Boost ON)  # leaves the GPU emulator out of the command
  set(CMAKE_INSTALL_LIBDIR lib)
  add_subdirectory(.. gdnkit EXCLUDE_FROM_ALL)
  set(library gdnkit::gdnkit)
elseif(SKBUILD_STATE STREQUAL editable)
  include(${GDNKIT_EMULATOR_BUILD}/gdnkit-with-emulator.cmake)
  # Debian's static Boost.Context is not fit for a module, so the shared one is found before it.
  set(Boost_USE_STATIC_LIBS OFF)
  find_package(Boost REQUIRED CONFIG COMPONENTS context)
  set(library gdnkit_with_emulator Boost::context)
else()
  message(FATAL_ERROR "gdnkit: GDNKIT_EMULATOR_BUILD is for editable installs, not for wheels")
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  native/array.cpp native/module.cpp native/operands.cpp native/shutdown.cpp)
target_link_libraries(_native PRIVATE ${library})
target_include_directories(_native PRIVATE ../src)  # for the tables of operands and operations
target_compile_options(_native PRIVATE -Wall -Wextra -Wshadow)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Another copy of the library in the process, such as an engine's, must not replace this one.
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS _native LIBRARY DESTINATION gdnkit)

# They lie as in an installation by CMake, so that no Python stands between a shell and llama.cpp.
if(TARGET gdnkit_command)
  add_dependencies(_native gdnkit_command)
  install(TARGETS gdnkit_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
if(TARGET gdnkit_ggml_preload)
  add_dependencies(_native gdnkit_ggml_preload)
  install(TARGETS gdnkit_ggml_preload DESTINATION ${SKBUILD_DATA_DIR}/lib)
  # From there the command could not find the package's OpenMP, so it takes gdnkit's own team.
  add_library(own_team OBJECT ../src/api/threads/own_team.cpp)
  target_include_directories(own_team PRIVATE ../include ../src)
  set_target_properties(own_team PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_sources(gdnkit_command PRIVATE $<TARGET_OBJECTS:own_team>)
  target_link_options(gdnkit_command PRIVATE LINKER:--as-needed)
endif()

# Under its own name, so that a process loads this copy or PyTorch's and never both. auditwheel would
# rename it, and two teams that spin in turn on the same cores slow every call.
if(GDNKIT_WHEEL)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libgomp.so.1
    OUTPUT_VARIABLE libgomp OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(REAL_PATH ${libgomp} libgomp)
  install(FILES ${libgomp} DESTINATION gdnkit RENAME libgomp.so.1)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
endif()
