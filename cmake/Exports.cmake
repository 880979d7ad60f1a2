# The shared library exports the functions of gdn.h and nothing else. Hidden visibility alone lets
# instances of the standard library's templates through, and dllexport would also export from each
# program that links the same objects.
if(WIN32)
  set(header ${PROJECT_SOURCE_DIR}/include/gdnkit/gdn.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} declarations)
  string(REGEX MATCHALL "\nGDN_API [^(]*" exports "${declarations}")
  list(TRANSFORM exports REPLACE ".* " "  ")
  list(JOIN exports "\n" exports)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/gdnkit.def
    CONTENT "LIBRARY gdnkit.dll\nEXPORTS\n${exports}\n")
  target_sources(gdnkit PRIVATE ${PROJECT_BINARY_DIR}/gdnkit.def)
  set_target_properties(gdnkit PROPERTIES PREFIX "" DEBUG_POSTFIX "")  # the name in that file
elseif(NOT APPLE)  # where a program's symbols do not displace a library's
  target_link_options(gdnkit PRIVATE
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()
