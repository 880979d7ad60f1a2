# The environment variables of the same names give the defaults, for builds that pip drives.
foreach(option GDNKIT_CUDA GDNKIT_HIP)
  set(default AUTO)
  if(NOT "$ENV{${option}}" STREQUAL "")
    set(default $ENV{${option}})
  endif()
  set(${option} ${default} CACHE STRING "Build these kernels: ON, OFF, or AUTO where that works")
  set_property(CACHE ${option} PROPERTY STRINGS AUTO ON OFF)
endforeach()

# Each vendor's kernels are one file, compiled by a custom command. Enabling CMake's CUDA or HIP
# language instead cannot be undone if the compiler turns out unfit, and would have to be done by
# every project that includes this one.

# Ends the calling function. Only ON makes that an error.
macro(skip_platform platform reason)
  string(TOUPPER "${GDNKIT_${platform}}" wish)
  if(NOT wish STREQUAL AUTO)
    message(FATAL_ERROR "gdnkit: GDNKIT_${platform} is ${GDNKIT_${platform}}, but ${reason}")
  endif()
  message(STATUS "gdnkit: no ${platform} kernels, since ${reason}")
  return()
endmacro()

# Sets `result` to "" if the command in ARGN compiles a small kernel, else to its complaint.
function(probe_compiler result source)
  string(MD5 key "${ARGN}")
  set(object ${CMAKE_CURRENT_BINARY_DIR}/probe-${key}.o)
  set(${result} "" PARENT_SCOPE)
  if(NOT EXISTS ${object})
    execute_process(COMMAND ${ARGN} -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
      RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(NOT status EQUAL 0)
      string(REGEX REPLACE "[\";\\$]" " " output "${status}: ${output}")
      set(${result} "${output}" PARENT_SCOPE)
    endif()
  endif()
endfunction()

# Compiles `source` and enters it in the libraries. The target gdnkit_<platform>_runtime then gives
# the project's own tools the same runtime.
function(add_platform platform source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "COMMAND;INCLUDES;LIBRARIES")
  string(TOLOWER ${platform} name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_${platform}_COMPILER_LAUNCHER} ${arg_COMMAND}
      -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -MD -MF ${object}.d
      -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
    DEPENDS ${source} DEPFILE ${object}.d COMMENT "Building the ${platform} kernels" VERBATIM)
  add_custom_target(gdnkit_${name}_kernels DEPENDS ${object})
  set_source_files_properties(${object} TARGET_DIRECTORY gdnkit PROPERTIES GENERATED ON)
  foreach(library IN LISTS GDNKIT_LIBRARIES)
    add_dependencies(${library} gdnkit_${name}_kernels)
    target_sources(${library} PRIVATE ${object})
    target_compile_definitions(${library} PRIVATE GDN_WITH_${platform})
    target_link_libraries(${library} PRIVATE ${arg_LIBRARIES})
  endforeach()
  add_library(gdnkit_${name}_runtime INTERFACE)
  target_include_directories(gdnkit_${name}_runtime SYSTEM INTERFACE ${arg_INCLUDES})
  target_link_libraries(gdnkit_${name}_runtime INTERFACE ${arg_LIBRARIES})
endfunction()

if(GDNKIT_CUDA)
  include(toolchain/Cuda.cmake)
endif()
if(GDNKIT_HIP)
  include(toolchain/Hip.cmake)
endif()
if(TARGET gdnkit_with_emulator)
  add_subdirectory(emulator)
endif()
