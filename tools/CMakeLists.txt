add_subdirectory(harness)

find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

add_executable(gdnkit_command
  bench/jobs.cpp bench/machine.cpp bench/measure.cpp bench/pool.cpp bench/timing.cpp
  bench/tuning.cpp bench/workloads.cpp
  cli/against.cpp cli/bench.cpp cli/builtin_cases.cpp cli/check.cpp cli/demo.cpp cli/info.cpp
  cli/llama.cpp cli/main.cpp cli/output.cpp cli/run.cpp cli/target.cpp
  diagnose/diagnose.cpp diagnose/mistakes.cpp diagnose/regions.cpp diagnose/simulate.cpp)
set_target_properties(gdnkit_command PROPERTIES OUTPUT_NAME gdnkit)
# From the library's sources it takes only its threads and the table of tuning choices.
set_source_files_properties(bench/machine.cpp bench/tuning.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gdnkit_command PRIVATE
  gdnkit_harness CLI11::CLI11 nlohmann_json::nlohmann_json)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_sources(gdnkit_command PRIVATE cli/child.cpp)
  # The preload library is found by a relative path, so that the installed tree can be moved.
  include(GNUInstallDirs)
  file(RELATIVE_PATH bindir_to_libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_source_files_properties(cli/llama.cpp PROPERTIES
    COMPILE_DEFINITIONS "GDNKIT_BINDIR_TO_LIBDIR=\"${bindir_to_libdir}\"")
endif()

# Only the limits and the simulation are worth the optimiser's time.
target_compile_options(gdnkit_command PRIVATE -O0)
set_source_files_properties(bench/machine.cpp bench/measure.cpp bench/timing.cpp
  diagnose/diagnose.cpp diagnose/regions.cpp diagnose/simulate.cpp
  PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
