target_sources(gdnkit_objects PRIVATE kernels.cpp)
