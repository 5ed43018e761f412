cmake_minimum_required(VERSION 3.16)
project(my_pass CXX)

# Found through the `tandem` on the PATH, or with -DCMAKE_PREFIX_PATH=PREFIX.
find_package(Tandem 1 REQUIRED)

add_library(plugin MODULE my_pass.cc)
target_link_libraries(plugin PRIVATE Tandem::sdk)
set_target_properties(plugin PROPERTIES OUTPUT_NAME my_pass PREFIX "" CXX_VISIBILITY_PRESET hidden)

enable_testing()
set(with_pass --plugin $<TARGET_FILE:plugin> --pass my_pass)
add_test(NAME ir_test COMMAND Tandem::tandem opt before.tdm ${with_pass} --expect after.tdm
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME on_off_test COMMAND Tandem::tandem check gpt:size=tiny --ranks 2 --seed 1 ${with_pass})
