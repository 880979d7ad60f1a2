set(isa_sources isa/avx2.cpp isa/avx512.cpp isa/neon.cpp isa/portable.cpp)
target_sources(gdnkit_objects PRIVATE kernels.cpp partition.cpp ${isa_sources})

# The loops are vectorised by hand. What the compiler adds is wide copies of structs that were just
# written in narrow pieces, which stall.
set_property(SOURCE ${isa_sources} TARGET_DIRECTORY gdnkit_objects APPEND PROPERTY
  COMPILE_OPTIONS -fno-tree-vectorize)

option(GDNKIT_SIMDE "Run the AVX-512 kernels through SIMDe, to test them on an AVX2 machine" OFF)
if(GDNKIT_SIMDE)
  set_property(SOURCE kernels.cpp isa/avx512.cpp TARGET_DIRECTORY gdnkit_objects APPEND PROPERTY
    COMPILE_DEFINITIONS GDNKIT_SIMDE)
  set_property(SOURCE isa/avx512.cpp TARGET_DIRECTORY gdnkit_objects APPEND PROPERTY
    COMPILE_OPTIONS -mavx2 -mfma -mf16c -Wno-psabi)
endif()
