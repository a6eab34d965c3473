# cmake -B build -DCMAKE_PREFIX_PATH=/where/brisq/is/unpacked && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(chat C)
find_package(brisq 0.1 REQUIRED)

add_executable(chat chat.c)
target_link_libraries(chat brisq::brisq)

add_executable(chat-static chat.c)
target_link_libraries(chat-static brisq::static)
