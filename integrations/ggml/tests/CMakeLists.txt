if(NOT ggml_base OR NOT ggml_cpu OR NOT ggml_registry)
  message(FATAL_ERROR "GDNKIT_GGML_ROOT: the tests need the libraries ggml, ggml-base and ggml-cpu; "
    "found only '${ggml_registry} ${ggml_base} ${ggml_cpu}' under ${GDNKIT_GGML_ROOT}")
endif()

find_package(GTest REQUIRED)
add_compile_options(-O1)  # quicker to build, and the time goes to the libraries

add_library(ggml_test_support INTERFACE)
target_include_directories(ggml_test_support INTERFACE .)
target_link_libraries(ggml_test_support INTERFACE gdnkit_ggml_headers ${ggml_cpu} ${ggml_base})

# Workers that spin would slow these tests many times over when others run beside them.
function(add_ggml_test name)
  add_test(NAME ggml.${name} COMMAND ${ARGN})
  set_tests_properties(ggml.${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

add_executable(ggml_adapter_test adapter_test.cpp launcher_test.cpp ${adapter_objects})
target_link_libraries(ggml_adapter_test PRIVATE
  ggml_test_support gdnkit_with_emulator GTest::gtest_main)
add_ggml_test(adapter ggml_adapter_test --gtest_filter=Adapter*)
add_ggml_test(launcher ggml_adapter_test --gtest_filter=-Adapter*)

# .ci/ggml builds it against an install; this gives the linter its flags.
add_library(ggml_consumer OBJECT EXCLUDE_FROM_ALL consumer/engine.c)
target_link_libraries(ggml_consumer PRIVATE gdnkit_ggml_headers)

add_executable(ggml_write_model write_model.cpp)
target_link_libraries(ggml_write_model PRIVATE ggml_test_support)

add_executable(ggml_op_speed ../bench/op_speed.cpp)
target_link_libraries(ggml_op_speed PRIVATE ggml_test_support gdnkit::ggml)

if(NOT TARGET gdnkit_ggml_preload)
  return()
endif()

add_library(ggml_impostor MODULE impostor.c)
add_library(ggml_client MODULE client.cpp)
add_executable(ggml_load_client load_client.c)
target_link_libraries(ggml_impostor PRIVATE ggml_test_support ${ggml_registry} ${CMAKE_DL_LIBS})
target_link_libraries(ggml_client PRIVATE ggml_test_support gdnkit::ggml ${ggml_registry})
target_link_libraries(ggml_load_client PRIVATE ${CMAKE_DL_LIBS})
foreach(module ggml_impostor ggml_client)
  set_target_properties(${module} PROPERTIES
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  # They need the registry loaded, as libllama has it, without calling it by name.
  target_link_options(${module} PRIVATE LINKER:--no-as-needed)
endforeach()

set(libraries $<TARGET_FILE:gdnkit_ggml_preload> $<TARGET_FILE:ggml_impostor>)
add_ggml_test(guards ${CMAKE_CURRENT_SOURCE_DIR}/guards.sh
  ${libraries} $<TARGET_FILE:ggml_load_client> $<TARGET_FILE:ggml_client>
  $<TARGET_FILE:gdnkit_command>)

add_executable(ggml_fusion_test fusion_test.cpp)
target_link_libraries(ggml_fusion_test PRIVATE ggml_test_support GTest::gtest_main)
list(JOIN libraries : preloaded)
add_ggml_test(fusion env LD_PRELOAD=${preloaded} GDNKIT_GGML_WITH_GPU=1
  $<TARGET_FILE:ggml_fusion_test>)

find_path(llama_bin llama-perplexity NO_CACHE NO_DEFAULT_PATH
  PATHS ${GDNKIT_GGML_ROOT} PATH_SUFFIXES bin build/bin)
add_ggml_test(end_to_end ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end.sh
  ${llama_bin} ${libraries} $<TARGET_FILE:ggml_write_model>)
if(NOT llama_bin)
  message(STATUS "gdnkit: ggml.end_to_end is disabled: ${GDNKIT_GGML_ROOT} has no llama-perplexity")
  set_tests_properties(ggml.end_to_end PROPERTIES DISABLED ON)
endif()

add_custom_target(ggml_tests DEPENDS ggml_adapter_test ggml_client ggml_fusion_test ggml_impostor
  ggml_load_client ggml_write_model gdnkit_ggml_preload gdnkit_command)
add_subdirectory(llama)
