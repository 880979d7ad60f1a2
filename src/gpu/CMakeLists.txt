# The environment variables of the same names give the defaults, for builds that pip drives.
foreach(option GDNKIT_CUDA GDNKIT_HIP)
  set(default AUTO)
  if(NOT "$ENV{${option}}" STREQUAL "")
    set(default $ENV{${option}})
  endif()
  set(${option} ${default} CACHE STRING "Build these kernels: ON, OFF, or AUTO where that works")
  set_property(CACHE ${option} PROPERTY STRINGS AUTO ON OFF)
endforeach()

if(TARGET gdnkit_with_emulator)
  add_subdirectory(emulator)
endif()
