# A project of its own, which finds an installed anytile:
#
#   cmake -B out -DCMAKE_PREFIX_PATH="$(python -m anytile --cmake-prefix)"    # or the prefix of `cmake --install`
#   cmake --build out && ctest --test-dir out
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(anytile 0.1 REQUIRED)

add_executable(add add.cpp)
target_link_libraries(add PRIVATE anytile::anytile)

enable_testing()
add_test(NAME add COMMAND add)
