target_sources(gdnkit_objects PRIVATE
  kernels.cpp partition.cpp tree_order.cpp
  isa/avx2.cpp isa/avx512.cpp isa/neon.cpp isa/portable.cpp)
