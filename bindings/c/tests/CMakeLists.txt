cmake_minimum_required(VERSION 3.18)
project(cutask_tests C CUDA)

find_package(cutask 0.2 REQUIRED)
set(CMAKE_C_STANDARD 99)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-g;-Wall;-Wextra;-pedantic;-Wno-unused-parameter>")

add_library(check OBJECT check.c)
target_link_libraries(check PUBLIC cutask::cutask pthread)

add_executable(suite suite.c data.c functions.c graphs.c kernels.c lifetimes.c places.c ranks.c waiting.c)
target_link_libraries(suite check)

add_executable(gpu gpu.cu)
target_link_libraries(gpu check)

# The manual's program, which also tries the static library.
file(READ ../../../docs/c.md page)
string(REGEX MATCH "```c\n([^`]*)```" block "${page}")
file(WRITE ${CMAKE_BINARY_DIR}/manual.c "${CMAKE_MATCH_1}")
add_executable(manual ${CMAKE_BINARY_DIR}/manual.c)
target_link_libraries(manual cutask::cutask_static)
