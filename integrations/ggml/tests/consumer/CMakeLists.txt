cmake_minimum_required(VERSION 3.22)
project(engine LANGUAGES C CXX)

find_package(gdnkit REQUIRED)
add_executable(engine engine.c)
target_link_libraries(engine PRIVATE gdnkit::ggml)
