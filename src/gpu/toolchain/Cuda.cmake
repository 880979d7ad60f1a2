set(GDNKIT_CUDA_ARCHITECTURES "" CACHE STRING
  "Such as 80;90. The default is those of 75;80;90;100;120 that nvcc knows")

# The kernels use nothing newer than sm_80, so one pass of the front end serves every later GPU.
function(gencode_flags result architectures)
  set(flags "")
  foreach(architecture IN LISTS architectures)
    if(architecture LESS 80)
      list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
    else()
      list(APPEND flags -gencode=arch=compute_80,code=sm_${architecture}
        -gencode=arch=compute_80,code=compute_80)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES flags)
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
  set(command ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${host_compiler} -std=c++20 -O2 -fmad=false
    -Xcompiler=-fPIC,-fvisibility=hidden -Xfatbin=-compress-all ${gencode})
  probe_compiler(complaint toolchain/probe.cu ${command})
  if(complaint)
    skip_platform(CUDA "nvcc failed on a small C++20 kernel: ${complaint}")
  endif()

  get_target_property(runtime CUDA::cudart_static LOCATION)
  add_platform(CUDA cuda.cu COMMAND ${command} INCLUDES ${CUDAToolkit_INCLUDE_DIRS}
    LIBRARIES ${runtime} dl pthread rt)
endfunction()

add_cuda()
