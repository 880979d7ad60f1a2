# Everything but the registry, compiled once for the library and for its twin with the emulator.
add_library(gdnkit_objects OBJECT)
target_include_directories(gdnkit_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
set_target_properties(gdnkit_objects PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# The same bits on every path need each multiply-add to be fused only where the source says so.
target_compile_options(gdnkit_objects PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off>")

if(GDNKIT_OPENMP)
  find_package(OpenMP QUIET COMPONENTS CXX)
endif()
if(GDNKIT_OPENMP AND OpenMP_CXX_FOUND)
  set(GDNKIT_USES_OPENMP ON)
  target_link_libraries(gdnkit_objects PRIVATE OpenMP::OpenMP_CXX)
else()
  set(GDNKIT_USES_OPENMP OFF)
  message(STATUS "gdnkit: without OpenMP, threads come only from the caller")
endif()

# GDNKIT_LIBRARIES lists the libraries made of those objects. A GPU directory gives them its
# runtime and the definition (GDN_WITH_CUDA, _HIP or _EMULATOR) that enters it in the registry.
add_library(gdnkit)
add_library(gdnkit::gdnkit ALIAS gdnkit)
set(GDNKIT_LIBRARIES gdnkit)
if(GDNKIT_TOOLS OR GDNKIT_TESTS)
  add_library(gdnkit_with_emulator STATIC)
  list(APPEND GDNKIT_LIBRARIES gdnkit_with_emulator)
endif()
foreach(library IN LISTS GDNKIT_LIBRARIES)
  target_sources(${library} PRIVATE api/registry.cpp $<TARGET_OBJECTS:gdnkit_objects>)
  target_include_directories(${library} PRIVATE .
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  set_target_properties(${library} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  if(GDNKIT_USES_OPENMP)
    target_link_libraries(${library} PRIVATE ${OpenMP_CXX_LIBRARIES})
  endif()
endforeach()

add_subdirectory(api)
add_subdirectory(reference)
add_subdirectory(cpu)
