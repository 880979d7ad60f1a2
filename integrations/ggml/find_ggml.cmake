# Finds ggml under GDNKIT_GGML_ROOT, which is an install prefix, a built llama.cpp checkout, the
# site-packages of llama-cpp-python or a directory made by scripts/install-native-ggml, or takes the
# targets of a project that builds ggml itself.
# ggml's own CMake package is not used: it asks for the SDK of every back end it was built with.
#
# Sets ggml_include and GDN_GGML_TAKES_K, and those that it finds of ggml_base, ggml_cpu,
# ggml_registry, llama_library and llama_include.

find_path(ggml_include ggml.h NO_CACHE NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
  PATHS ${GDNKIT_GGML_ROOT} PATH_SUFFIXES include ggml/include source/ggml/include)
if(NOT ggml_include)
  message(FATAL_ERROR "GDNKIT_GGML_ROOT: found no include/ggml.h or ggml/include/ggml.h under "
    "${GDNKIT_GGML_ROOT}; expected an installed or built llama.cpp or ggml")
endif()

function(find_ggml_library variable name)
  find_library(library ${name} NO_CACHE NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
    PATHS ${GDNKIT_GGML_ROOT}
    PATH_SUFFIXES llama_cpp/lib lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE} build/bin build/src bin)
  if(TARGET ${name})
    set(${variable} ${name} PARENT_SCOPE)
  elseif(library)
    # As flags, or CMake warns that a conda prefix's OpenMP runtime hides the system's, as it must.
    cmake_path(GET library PARENT_PATH directory)
    set(${variable} -Wl,-rpath,${directory} -Wl,${library} PARENT_SCOPE)
  endif()
endfunction()
find_ggml_library(ggml_base ggml-base)
find_ggml_library(ggml_cpu ggml-cpu)
find_ggml_library(ggml_registry ggml)
find_ggml_library(llama_library llama)
find_path(llama_include llama.h NO_CACHE NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
  PATHS ${GDNKIT_GGML_ROOT} PATH_SUFFIXES include source/include)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml_include}/ggml.h)
file(READ ${ggml_include}/ggml.h header)
if(NOT header MATCHES "ggml_gated_delta_net\\(([^)]*state[^)]*)\\)")
  message(FATAL_ERROR "${ggml_include}/ggml.h has no ggml_gated_delta_net; expected a newer ggml")
endif()
if(CMAKE_MATCH_1 MATCHES "int64_t")
  set(GDN_GGML_TAKES_K 1)
else()
  set(GDN_GGML_TAKES_K 0)
endif()
message(STATUS "gdnkit: ggml in ${ggml_include}; K is an argument: ${GDN_GGML_TAKES_K}")
