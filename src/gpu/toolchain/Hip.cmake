set(GDNKIT_HIP_ARCHITECTURES "" CACHE STRING
  "Such as gfx942;gfx11-generic. The default is those of docs/gpu.md that clang knows")

function(add_hip)
  if(CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
    skip_platform(HIP "this is not a native build for Linux")
  endif()
  # The library then needs libamdhip64 to load, so AUTO takes only ROCm itself as a sign that it is
  # wanted. ON accepts the distribution's clang too.
  set(roots $ENV{ROCM_PATH} /opt/rocm)
  find_program(GDNKIT_HIP_COMPILER clang++ PATHS ${roots} PATH_SUFFIXES llvm/bin NO_DEFAULT_PATH)
  string(TOUPPER "${GDNKIT_HIP}" wish)
  if(NOT wish STREQUAL AUTO)
    find_program(GDNKIT_HIP_COMPILER NAMES clang++-21 clang++-20 clang++-19 clang++)
  endif()
  find_path(GDNKIT_HIP_INCLUDE hip/hip_runtime_api.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(GDNKIT_HIP_LIBRARY amdhip64 HINTS ${roots} PATH_SUFFIXES lib)
  if(NOT GDNKIT_HIP_COMPILER OR NOT GDNKIT_HIP_INCLUDE OR NOT GDNKIT_HIP_LIBRARY)
    skip_platform(HIP "ROCm's compiler, headers and runtime were not all found (set ROCM_PATH)")
  endif()

  get_filename_component(root ${GDNKIT_HIP_INCLUDE} DIRECTORY)
  # -ffp-contract=off: the same bits on every path need multiply-adds fused only where the source
  # says so. A call in a kernel would put the state on the stack.
  set(command ${GDNKIT_HIP_COMPILER} -x hip --rocm-path=${root} -nogpulib -D__HIP_PLATFORM_AMD__
    -std=c++20 -O3 -ffp-contract=off -fno-strict-aliasing -fPIC -fvisibility=hidden
    -mllvm -amdgpu-early-inline-all=true -mllvm -amdgpu-function-calls=false)
  set(wanted ${GDNKIT_HIP_ARCHITECTURES})
  if(NOT wanted)
    set(wanted gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200 gfx1201)
  endif()
  # Only where it is needed, since older runtimes cannot load this version.
  if(wanted MATCHES "-generic")
    list(APPEND command -mcode-object-version=6)
  endif()
  set(targets "")
  foreach(target IN LISTS wanted)
    probe_compiler(complaint toolchain/probe.hip ${command} --offload-arch=${target})
    if(NOT complaint)
      list(APPEND targets ${target})
    elseif(GDNKIT_HIP_ARCHITECTURES)
      set(targets "")
      break()
    endif()
  endforeach()
  if(NOT targets)
    skip_platform(HIP "${GDNKIT_HIP_COMPILER} failed on a small C++20 kernel: ${complaint}")
  endif()

  list(JOIN targets "," targets)
  add_platform(HIP hip.hip
    COMMAND ${command} --offload-arch=${targets} "-DGDN_HIP_TARGETS=\"${targets}\""
    INCLUDES ${GDNKIT_HIP_INCLUDE} LIBRARIES ${GDNKIT_HIP_LIBRARY})
  target_compile_definitions(gdnkit_hip_runtime INTERFACE __HIP_PLATFORM_AMD__)
endfunction()

add_hip()
