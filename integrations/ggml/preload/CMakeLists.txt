# A preloaded library's dependencies displace the program's own, such as conda's OpenMP and C++
# runtimes, so this one has only the C library. It compiles its own registry, without GPUs, and its
# own team, without OpenMP; from an archive the linker takes just the other objects it needs.
add_library(gdnkit_ggml_preload_parts STATIC
  $<TARGET_OBJECTS:gdnkit_objects> $<TARGET_OBJECTS:gdnkit_ggml_op>)

find_package(Threads REQUIRED)
add_library(gdnkit_ggml_preload MODULE
  host.cpp layout.cpp preload.cpp report.cpp settings.cpp symbols.cpp
  fusion/fuser.cpp fusion/graph.cpp fusion/layer.cpp fusion/match.cpp fusion/rows.cpp
  fusion/subgraph.cpp fusion/traffic.cpp fusion/trial.cpp fusion/window.cpp
  ${PROJECT_SOURCE_DIR}/src/api/registry.cpp ${PROJECT_SOURCE_DIR}/src/api/threads/own_team.cpp)
set_target_properties(gdnkit_ggml_preload PROPERTIES UNITY_BUILD OFF)
target_include_directories(gdnkit_ggml_preload PRIVATE
  . ../include ../src ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gdnkit_ggml_preload PRIVATE
  gdnkit_ggml_preload_parts Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(gdnkit_ggml_preload PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--gc-sections)

if(GDNKIT_INSTALL)
  install(TARGETS gdnkit_ggml_preload DESTINATION ${CMAKE_INSTALL_LIBDIR} OPTIONAL)
endif()
