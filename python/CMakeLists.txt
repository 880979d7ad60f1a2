# The extension module of the Python package. pyproject.toml starts its build here.
cmake_minimum_required(VERSION 3.22)
project(gdnkit_python LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

set(GDNKIT_EMULATOR_BUILD "" CACHE PATH
  "For tests: link the library with the GPU emulator that `make` has built in this directory")

# Linked statically, so that the package is one file with no library to find at run time.
if(NOT GDNKIT_EMULATOR_BUILD)
  set(BUILD_SHARED_LIBS OFF)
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
