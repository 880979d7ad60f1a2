set(GDNKIT_CUDA_ARCHITECTURES "" CACHE STRING
  "Such as 80;90. The default is those of 75;80;90;100;120 that nvcc knows")

# Machine code serves the later GPUs of its own major version. So an architecture also brings PTX if
# it is the last, or if other GPUs lie before the next one, as sm_110 does between 100 and 120.
function(gencode_flags result architectures)
  list(REMOVE_DUPLICATES architectures)
  list(SORT architectures COMPARE NATURAL ORDER DESCENDING)
  set(flags "")
  set(next 9999)
  foreach(architecture IN LISTS architectures)
    list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
    string(REGEX MATCH "^[0-9]+" number ${architecture})  # PTX for 90a would serve no other GPU
    math(EXPR first_unserved "(${number} / 10 + 1) * 10")
    if(next GREATER first_unserved)
      list(APPEND flags -gencode=arch=compute_${number},code=compute_${number})
    endif()
    set(next ${number})
  endforeach()
  set(${result} ${flags} PARENT_SCOPE)
endfunction()

function(add_cuda)
  if(CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
    skip_platform(CUDA "this is not a native build for Linux")
  endif()
  find_package(CUDAToolkit 12 QUIET)
  if(NOT TARGET CUDA::cudart_static OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    skip_platform(CUDA "no CUDA toolkit of version 12 or later was found (set CUDAToolkit_ROOT)")
  endif()

  set(architectures ${GDNKIT_CUDA_ARCHITECTURES})
  if(NOT architectures)
    execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known)
    string(REGEX MATCHALL "[0-9]+" architectures "${known}")
    list(FILTER architectures INCLUDE REGEX "^(75|80|90|100|120)$")
  endif()
  gencode_flags(gencode "${architectures}")

  set(host_compiler ${CMAKE_CXX_COMPILER})
  if(CMAKE_CUDA_HOST_COMPILER)
    set(host_compiler ${CMAKE_CUDA_HOST_COMPILER})
  endif()
  # -fmad=false: the same bits on every path need multiply-adds fused only where the source says so.
  # 1427 is nvcc's -Winvalid-offsetof, which core/operands.hpp turns off for the other compilers.
  set(command ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${host_compiler} -std=c++20 -O2 -fmad=false
    -diag-suppress=1427 -Xcompiler=-fPIC,-fvisibility=hidden -Xfatbin=-compress-all --threads=0
    ${gencode})
  probe_compiler(complaint toolchain/probe.cu ${command})
  if(complaint)
    skip_platform(CUDA "nvcc failed on a small C++20 kernel: ${complaint}")
  endif()

  get_target_property(runtime CUDA::cudart_static LOCATION)
  add_platform(CUDA cuda.cu COMMAND ${command} INCLUDES ${CUDAToolkit_INCLUDE_DIRS}
    LIBRARIES ${runtime} dl pthread rt)
endfunction()

add_cuda()
