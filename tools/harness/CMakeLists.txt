# Cases in memory and in files, run on any device through the public API. The command, the
# benchmarks and the tests share it.
find_package(nlohmann_json 3 REQUIRED)

add_library(gdnkit_harness STATIC
  binding.cpp
  buffer.cpp
  case.cpp
  case_file.cpp
  compact_pool.cpp
  device.cpp
  files.cpp
  generator.cpp
  metric.cpp
  models.cpp
  operands.cpp
  runner.cpp
  safetensors.cpp
  spelling.cpp
  tensor.cpp
  validate.cpp)
# From the library's sources it takes only the table of operands and the emulator's launch count.
target_include_directories(gdnkit_harness PUBLIC .. PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gdnkit_harness
  PUBLIC gdnkit_with_emulator PRIVATE nlohmann_json::nlohmann_json)
# Nothing here is timed, and -O3 doubles the time to compile it.
target_compile_options(gdnkit_harness PRIVATE "$<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>")

if(TARGET gdnkit_emulator)
  set_source_files_properties(device.cpp PROPERTIES COMPILE_DEFINITIONS GDNKIT_HARNESS_EMULATOR)
endif()

foreach(platform CUDA HIP)
  string(TOLOWER ${platform} name)
  if(TARGET gdnkit_${name}_runtime)
    add_library(gdnkit_harness_${name} OBJECT gpu_device.cpp)
    target_compile_definitions(gdnkit_harness_${name} PRIVATE GDNKIT_HARNESS_${platform})
    target_include_directories(gdnkit_harness_${name} PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
    target_link_libraries(gdnkit_harness_${name} PRIVATE gdnkit_${name}_runtime)
    target_sources(gdnkit_harness PRIVATE $<TARGET_OBJECTS:gdnkit_harness_${name}>)
    target_compile_definitions(gdnkit_harness PRIVATE GDNKIT_HARNESS_${platform})
  endif()
endforeach()
