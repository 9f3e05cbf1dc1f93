cmake_minimum_required(VERSION 3.18)
project(cutask_examples C)

find_package(cutask REQUIRED)

add_executable(cg cg.c)
target_link_libraries(cg cutask::cutask m)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(blocks blocks.cu)
  target_compile_features(blocks PRIVATE cuda_std_17)
  target_link_libraries(blocks cutask::cutask)
else()
  message(STATUS "blocks is left out, as it needs nvcc")
endif()
