# The extension module of the Python package. pyproject.toml starts its build here.
cmake_minimum_required(VERSION 3.22)
project(gdnkit_python LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

# Linked statically, so that the package is one file with no library to find at run time.
set(BUILD_SHARED_LIBS OFF)
add_subdirectory(.. gdnkit EXCLUDE_FROM_ALL)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  native/array.cpp native/module.cpp native/operands.cpp native/shutdown.cpp)
target_link_libraries(_native PRIVATE gdnkit::gdnkit)
target_include_directories(_native PRIVATE ../src)  # for the tables of operands and operations
target_compile_options(_native PRIVATE -Wall -Wextra -Wshadow)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Another copy of the library in the process, such as an engine's, must not replace this one.
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS _native LIBRARY DESTINATION gdnkit)
