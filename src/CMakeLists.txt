# Everything but the registry, compiled once for the library and for its twin with the emulator.
add_library(gdnkit_objects OBJECT)
target_include_directories(gdnkit_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
set_target_properties(gdnkit_objects PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# The same bits on every path need each multiply-add to be fused only where the source says so.
target_compile_options(gdnkit_objects PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off>")

add_subdirectory(cpu)
