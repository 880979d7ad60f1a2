if(WIN32 OR CMAKE_DISABLE_FIND_PACKAGE_Boost)  # its stacks are POSIX mappings
  return()
endif()

set(Boost_USE_STATIC_LIBS ON)  # so that the command runs where Boost is not installed
find_package(Boost QUIET CONFIG COMPONENTS context)
if(NOT TARGET Boost::context)
  message(WARNING "gdnkit: Boost.Context was not found, so the GPU emulator is left out")
  return()
endif()

add_library(gdnkit_emulator OBJECT instructions.cpp kernels.cpp machine.cpp)
target_include_directories(gdnkit_emulator PUBLIC
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(gdnkit_emulator PRIVATE -fno-fast-math -ffp-contract=off -fno-strict-aliasing)
# More would only lengthen the build: the time goes into switching fibers and into the products.
set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(gdnkit_emulator PRIVATE Boost::context)

target_sources(gdnkit_with_emulator PRIVATE $<TARGET_OBJECTS:gdnkit_emulator>)
target_compile_definitions(gdnkit_with_emulator PRIVATE GDN_WITH_EMULATOR)
get_target_property(boost_context Boost::context LOCATION)  # the target is known only here
target_link_libraries(gdnkit_with_emulator PRIVATE ${boost_context})
