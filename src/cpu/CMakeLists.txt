set(isa_sources isa/neon.cpp isa/portable.cpp)
foreach(isa AVX2 AVX512)
  option(GDNKIT_${isa} "On x86, build the ${isa} kernels" ON)
  string(TOLOWER isa/${isa}.cpp source)
  if(GDNKIT_${isa})
    list(APPEND isa_sources ${source})
  else()
    set_property(SOURCE kernels.cpp TARGET_DIRECTORY gdnkit_objects APPEND PROPERTY
      COMPILE_DEFINITIONS GDN_WITHOUT_${isa})
  endif()
endforeach()
set(matrix_sources matrix/amx.cpp matrix/avx512_bf16.cpp matrix/neon_bf16.cpp)
target_sources(gdnkit_objects PRIVATE features.cpp kernels.cpp partition.cpp segments.cpp
  ${isa_sources} ${matrix_sources})
# Each switches instruction sets on for itself.
set_property(SOURCE ${isa_sources} ${matrix_sources} matrix/amx_model.cpp
  TARGET_DIRECTORY gdnkit_objects PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

if(TARGET gdnkit_with_emulator)
  target_sources(gdnkit_with_emulator PRIVATE matrix/amx_model.cpp)
  if(GDNKIT_AVX512)
    target_compile_definitions(gdnkit_with_emulator PRIVATE GDN_WITH_CPU_MODELS)
  endif()
endif()

# The loops are vectorised by hand. What the compiler adds is wide copies of structs that were just
# written in narrow pieces, which stall.
set_property(SOURCE ${isa_sources} TARGET_DIRECTORY gdnkit_objects APPEND PROPERTY
  COMPILE_OPTIONS -fno-tree-vectorize)

option(GDNKIT_SIMDE "Run the AVX-512 kernels through SIMDe, to test them on an AVX2 machine" OFF)
if(GDNKIT_SIMDE)
  set(emulated isa/avx512.cpp matrix/avx512_bf16.cpp)
  set_property(SOURCE features.cpp ${emulated} TARGET_DIRECTORY gdnkit_objects APPEND PROPERTY
    COMPILE_DEFINITIONS GDNKIT_SIMDE)
  set_property(SOURCE ${emulated} TARGET_DIRECTORY gdnkit_objects APPEND PROPERTY
    COMPILE_OPTIONS -mavx2 -mfma -mf16c -Wno-psabi)
endif()
