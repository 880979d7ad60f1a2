# What the command, the benchmarks and the tests share. Each folder uses only those before it:
#   system/  files and memory, on each operating system
#   cases/   calls as tensors in host memory: their files, checks and generators
#   runner/  a case placed in a device's memory, run through the public API, and judged
find_package(nlohmann_json 3 REQUIRED)

set(system posix)
if(WIN32)
  set(system windows)
endif()
add_library(gdnkit_harness STATIC
  system/files_${system}.cpp system/process_${system}.cpp
  cases/case.cpp cases/case_file.cpp cases/generator.cpp cases/models.cpp cases/operands.cpp
  cases/safetensors.cpp cases/spelling.cpp cases/tensor.cpp cases/validate.cpp
  runner/binding.cpp runner/buffer.cpp runner/compact_pool.cpp runner/device.cpp runner/metric.cpp
  runner/placement.cpp runner/runner.cpp)
if(WIN32)
  target_sources(gdnkit_harness INTERFACE system/utf8.rc)
  # Windows' macros stay out of a unity file.
  set_source_files_properties(system/files_windows.cpp system/process_windows.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON)
endif()
# From the library's sources it takes only the table of operands and the emulator's launch count.
target_include_directories(gdnkit_harness PUBLIC .. PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gdnkit_harness
  PUBLIC gdnkit_with_emulator PRIVATE nlohmann_json::nlohmann_json)
# Nothing here is timed, and -O3 doubles the time to compile it.
target_compile_options(gdnkit_harness PRIVATE "$<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>")

if(TARGET gdnkit_emulator)
  set_source_files_properties(runner/device.cpp PROPERTIES COMPILE_DEFINITIONS GDNKIT_HARNESS_EMULATOR)
endif()

foreach(platform CUDA HIP)
  string(TOLOWER ${platform} name)
  if(TARGET gdnkit_${name}_runtime)
    add_library(gdnkit_harness_${name} OBJECT runner/gpu_device.cpp)
    target_compile_definitions(gdnkit_harness_${name} PRIVATE GDNKIT_HARNESS_${platform})
    target_include_directories(gdnkit_harness_${name} PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
    target_link_libraries(gdnkit_harness_${name} PRIVATE gdnkit_${name}_runtime)
    target_sources(gdnkit_harness PRIVATE $<TARGET_OBJECTS:gdnkit_harness_${name}>)
    target_compile_definitions(gdnkit_harness PRIVATE GDNKIT_HARNESS_${platform})
  endif()
endforeach()
