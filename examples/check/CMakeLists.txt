cmake_minimum_required(VERSION 3.16)
project(check_pass CXX)

find_package(Tandem 1 REQUIRED)

add_executable(check_pass check_pass.cc)
target_link_libraries(check_pass PRIVATE Tandem::check)
