# gdnkit_add_fuzzer(NAME LIBRARY...) makes NAME.cpp a libFuzzer program under GDNKIT_FUZZ.
# Other builds only compile it, so that it keeps up with the code.
function(gdnkit_add_fuzzer name)
  if(GDNKIT_FUZZ)
    add_executable(${name} ${name}.cpp)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${name}.cpp)
  endif()
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

gdnkit_add_fuzzer(api_fuzzer api_rig)
gdnkit_add_fuzzer(case_fuzzer gdnkit_harness)
