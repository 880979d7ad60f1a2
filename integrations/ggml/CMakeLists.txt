include(GNUInstallDirs)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# What the adapter and the preload library share. It needs no ggml to build.
add_library(gdnkit_ggml_op OBJECT src/library.cpp src/node.cpp src/op.cpp src/recipe.cpp)
target_include_directories(gdnkit_ggml_op PRIVATE ${PROJECT_SOURCE_DIR}/include include)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_subdirectory(preload)
endif()

if(NOT GDNKIT_GGML_ROOT)
  add_test(NAME ggml.needs_llama_cpp COMMAND ${CMAKE_COMMAND} -E echo
    "Skipped: no GDNKIT_GGML_ROOT. See \"Tests\" in CONTRIBUTING.md.")
  set_tests_properties(ggml.needs_llama_cpp PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

include(find_ggml.cmake)
configure_file(include/gdnkit/gdn_ggml_config.h.in include/gdnkit/gdn_ggml_config.h @ONLY)

add_library(gdnkit_ggml_headers INTERFACE)
target_include_directories(gdnkit_ggml_headers INTERFACE
  ${PROJECT_SOURCE_DIR}/include include ${CMAKE_CURRENT_BINARY_DIR}/include)
target_include_directories(gdnkit_ggml_headers SYSTEM INTERFACE ${ggml_include})

add_library(gdnkit_ggml_objects OBJECT src/adapter.cpp src/launcher.cpp)
target_link_libraries(gdnkit_ggml_objects PUBLIC gdnkit_ggml_headers)

# Static, since it is tied to one ggml.
set(adapter_objects $<TARGET_OBJECTS:gdnkit_ggml_objects> $<TARGET_OBJECTS:gdnkit_ggml_op>)
add_library(gdnkit_ggml STATIC ${adapter_objects})
add_library(gdnkit::ggml ALIAS gdnkit_ggml)
set_target_properties(gdnkit_ggml PROPERTIES EXPORT_NAME ggml)
target_link_libraries(gdnkit_ggml
  PUBLIC gdnkit ${ggml_base} $<BUILD_INTERFACE:gdnkit_ggml_headers>)
# The inner expression lets ggml lie inside this checkout, which CMake would take for a mistake.
target_include_directories(gdnkit_ggml SYSTEM INTERFACE $<INSTALL_INTERFACE:$<1:${ggml_include}>>)

if(GDNKIT_INSTALL)
  install(TARGETS gdnkit_ggml EXPORT gdnkit)
  install(FILES include/gdnkit/gdn_ggml.h include/gdnkit/gdn_ggml.cuh include/gdnkit/gdn_ggml_types.h
    ${CMAKE_CURRENT_BINARY_DIR}/include/gdnkit/gdn_ggml_config.h
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gdnkit)
endif()

if(GDNKIT_TESTS)
  add_subdirectory(tests)
endif()
