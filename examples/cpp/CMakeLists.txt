cmake_minimum_required(VERSION 3.21)
project(classify LANGUAGES CXX)

find_package(tercel 0.1 REQUIRED)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE tercel::tercel)
