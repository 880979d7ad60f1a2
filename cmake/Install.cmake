# The library, its headers, and the files by which CMake and pkg-config find them.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gdnkit)
install(TARGETS gdnkit EXPORT gdnkit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/gdnkit TYPE INCLUDE)
install(EXPORT gdnkit NAMESPACE gdnkit:: FILE gdnkit-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(gdnkit-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/gdnkit-config-version.cmake DESTINATION ${package_dir})

if(WIN32 AND BUILD_SHARED_LIBS)  # from which MSVC's `lib` makes an import library of its own kind
  install(FILES ${PROJECT_BINARY_DIR}/gdnkit.def TYPE LIB)
endif()

if(TARGET gdnkit_command)
  install(TARGETS gdnkit_command OPTIONAL)
endif()

# Paths are relative to the .pc file, so that the installed tree can be moved.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

get_target_property(pc_libs gdnkit LINK_LIBRARIES)
list(FILTER pc_libs EXCLUDE REGEX "^::@|-NOTFOUND$")  # CMake's own markers
list(TRANSFORM pc_libs PREPEND -l REGEX "^[^-/]")
list(JOIN pc_libs " " pc_libs)
if(NOT BUILD_SHARED_LIBS)
  set(pc_static_libs ${pc_libs})  # an archive needs them with or without --static
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/gdnkit.pc.in gdnkit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gdnkit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
