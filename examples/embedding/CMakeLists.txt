cmake_minimum_required(VERSION 3.16)
project(train CXX)

find_package(Tandem 1 REQUIRED)

add_executable(train train.cc)
target_link_libraries(train PRIVATE Tandem::core)
