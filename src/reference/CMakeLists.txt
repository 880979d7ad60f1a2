target_sources(gdnkit_objects PRIVATE
  backward.cpp elements.cpp kernels.cpp pointwise.cpp recurrence.cpp states.cpp tokens.cpp)
