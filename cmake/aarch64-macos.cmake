# Cross-compiles for macOS on Arm with zig, which holds clang and that system's C and C++ headers.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
find_program(ZIG NAMES zig python-zig REQUIRED)  # PyPI's ziglang installs the second
set(CMAKE_C_COMPILER ${ZIG} cc -target aarch64-macos)
set(CMAKE_CXX_COMPILER ${ZIG} c++ -target aarch64-macos)
foreach(language C CXX)
  set(CMAKE_${language}_CREATE_STATIC_LIBRARY "\"${ZIG}\" ar rcs --format=darwin <TARGET> <OBJECTS>")
endforeach()
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "zig has none")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)
