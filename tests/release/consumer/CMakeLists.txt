cmake_minimum_required(VERSION 3.18)
project(consumer C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(tensorplug REQUIRED IMPORTED_TARGET tensorplug)
add_executable(demo demo.c)
target_link_libraries(demo PkgConfig::tensorplug m)
