target_sources(gdnkit_objects PRIVATE
  elements.cpp kernels.cpp pointwise.cpp recurrence.cpp states.cpp tokens.cpp)
