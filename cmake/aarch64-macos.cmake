# Cross-compiles for macOS on Arm with zig, which holds clang and that system's C and C++ headers.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
find_program(ZIG NAMES zig python-zig REQUIRED)  # PyPI's ziglang installs the second
set(zig_flags -target aarch64-macos -fno-sanitize=undefined)  # zig turns that on with -O0
set(CMAKE_C_COMPILER ${ZIG} cc ${zig_flags})
set(CMAKE_CXX_COMPILER ${ZIG} c++ ${zig_flags})
foreach(language C CXX)
  set(CMAKE_${language}_CREATE_STATIC_LIBRARY "\"${ZIG}\" ar rcs --format=darwin <TARGET> <OBJECTS>")
endforeach()
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "zig has none")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)
