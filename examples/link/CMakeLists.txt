# A project that links an installed lockstep.
cmake_minimum_required(VERSION 3.22)
project(continue LANGUAGES CXX)

find_package(lockstep 0.1 REQUIRED)
add_executable(continue continue.cc)
target_link_libraries(continue PRIVATE lockstep::engine)
