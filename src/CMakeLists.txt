# Everything but the registry, compiled once for the library and for its twin with the emulator.
add_library(gdnkit_objects OBJECT)
target_include_directories(gdnkit_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
set_target_properties(gdnkit_objects PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# The same bits on every path need each multiply-add to be fused only where the source says so.
target_compile_options(gdnkit_objects PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off>")
# These GCCs write some loops' addresses from a base of 0, take that for a null pointer, and then
# drop the stores that follow from what they know of the function.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14)
  target_compile_options(gdnkit_objects PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-fno-ipa-modref;-fno-ipa-pure-const>")
endif()

# A program in plain C has to be told about the C++ runtime.
set(runtime_libraries ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime_libraries INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")

if(GDNKIT_OPENMP)
  find_package(OpenMP QUIET COMPONENTS CXX)
endif()
if(GDNKIT_OPENMP AND OpenMP_CXX_FOUND)
  target_sources(gdnkit_objects PRIVATE api/threads/fork.cpp api/threads/openmp_team.cpp)
  set_source_files_properties(api/threads/openmp_team.cpp PROPERTIES
    COMPILE_FLAGS "${OpenMP_CXX_FLAGS}" INCLUDE_DIRECTORIES "${OpenMP_CXX_INCLUDE_DIRS}")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND runtime_libraries ${OpenMP_CXX_LIB_NAMES})  # their paths hold GCC's version
  else()
    list(APPEND runtime_libraries ${OpenMP_CXX_LIBRARIES})
  endif()
else()
  message(STATUS "gdnkit: without OpenMP, so with a team of threads of its own")
  target_sources(gdnkit_objects PRIVATE api/threads/own_team.cpp)
  # An object of its own, which the preload library replaces.
  set_source_files_properties(api/threads/own_team.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  find_package(Threads REQUIRED)
  list(APPEND runtime_libraries ${CMAKE_THREAD_LIBS_INIT})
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
  target_link_libraries(${library} PRIVATE ${runtime_libraries})
endforeach()

set_target_properties(gdnkit PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
if(BUILD_SHARED_LIBS)
  include(${PROJECT_SOURCE_DIR}/cmake/Exports.cmake)
endif()

add_subdirectory(api)
add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(gpu)

if(TARGET gdnkit_emulator)  # for the Python package's tests
  export(TARGETS gdnkit_with_emulator FILE ${PROJECT_BINARY_DIR}/gdnkit-with-emulator.cmake)
endif()
