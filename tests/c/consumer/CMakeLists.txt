cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

find_package(voxelops 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_compile_options(-Wall -Wextra -Werror -pedantic)

add_executable(scan scan.cc)
target_compile_features(scan PRIVATE cxx_std_17)
target_link_libraries(scan voxelops::voxelops Threads::Threads)

add_executable(plain plain.c)
set_target_properties(plain PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(plain voxelops::voxelops)
