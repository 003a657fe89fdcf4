cmake_minimum_required(VERSION 3.21)
include(cmake/Toolchain.cmake)
project(tercel VERSION 0.1.0 LANGUAGES CXX)

option(TERCEL_PYTHON "Build the Python package" OFF)
option(TERCEL_TESTS "Build the C++ tests" OFF)

include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

tercel_layer(core)
tercel_layer(graph USES core)
tercel_layer(format USES graph)
tercel_layer(ops USES graph)
tercel_layer(passes USES ops)
tercel_layer(runtime USES passes)
tercel_layer(providers/cpu USES runtime)

target_link_libraries(tercel_core PUBLIC Threads::Threads)
include(cmake/Operators.cmake)
