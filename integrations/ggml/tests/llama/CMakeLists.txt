# The preload library inside llama.cpp, against llama.cpp alone.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND OR NOT llama_bin OR NOT llama_library OR NOT llama_include)
  add_test(NAME ggml.models COMMAND ${CMAKE_COMMAND} -E echo
    "Skipped: needs Python 3.10, and llama.cpp's library, header and programs.")
  set_tests_properties(ggml.models PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

add_executable(ggml_llama_driver driver.c)
target_include_directories(ggml_llama_driver SYSTEM PRIVATE ${llama_include} ${ggml_include})
target_link_libraries(ggml_llama_driver PRIVATE ${llama_library} ${ggml_base})
add_dependencies(ggml_tests ggml_llama_driver)
# llama_decode is deprecated, but older versions have nothing else.
target_compile_options(ggml_llama_driver PRIVATE -Wno-deprecated-declarations)

function(add_llama_test name program)
  add_ggml_test(${name} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${program}
    ${llama_bin} $<TARGET_FILE:ggml_llama_driver> ${libraries} ${ARGN})
  set_tests_properties(ggml.${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS models.py)
execute_process(COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/models.py
  OUTPUT_VARIABLE models COMMAND_ERROR_IS_FATAL ANY)
foreach(model ${models})
  add_llama_test(model.${model} check_model.py ${model})
endforeach()
add_llama_test(settings check_settings.py)
add_llama_test(server check_server.py)
