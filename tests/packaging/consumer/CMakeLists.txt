# A project that uses gdnkit: vendored from GDNKIT_SOURCE, or else installed.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

if(GDNKIT_SOURCE)
  enable_language(CXX)
  add_subdirectory(${GDNKIT_SOURCE} gdnkit)
else()
  find_package(gdnkit 0.1 REQUIRED)
endif()

add_executable(from_c main.c)
target_link_libraries(from_c PRIVATE gdnkit::gdnkit)
