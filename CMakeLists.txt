cmake_minimum_required(VERSION 3.22)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(anytile VERSION ${version} LANGUAGES CXX)

option(ANYTILE_PYTHON "Build the Python module" OFF)
option(ANYTILE_TESTS "Build the C++ tests and examples" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Otherwise it caches nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)

add_library(anytile_settings INTERFACE)
target_include_directories(anytile_settings INTERFACE include src)
target_compile_definitions(anytile_settings INTERFACE ANYTILE_VERSION="${PROJECT_VERSION}")
# The interpreter is the reference for rounding, so its own arithmetic must not be fused.
target_compile_options(anytile_settings INTERFACE -Wall -Wextra -ffp-contract=off)
# GCC 12 and 13 raise these falsely for std::string and std::optional.
target_compile_options(anytile_settings INTERFACE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>)
target_link_libraries(anytile_settings INTERFACE fmt::fmt)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/cli/.*main\\.cpp$")
add_library(anytile_core STATIC ${core_sources})
target_link_libraries(anytile_core PUBLIC anytile_settings PRIVATE CLI11::CLI11 headers::xxhash headers::opencl
                      headers::cuda headers::nvrtc headers::nvml headers::json Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(anytile_core PRIVATE cmake/precompiled.h)
compile_by_folder(anytile_core)

# What users link. Of anytile, it exports only the API of include/anytile.
add_library(anytile SHARED $<FILTER:$<TARGET_OBJECTS:anytile_core>,EXCLUDE,src[/_]cli[/_]|cmake_pch>)
add_library(anytile::anytile ALIAS anytile)
set_target_properties(anytile PROPERTIES LINKER_LANGUAGE CXX SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(anytile PUBLIC cxx_std_20)
target_include_directories(anytile PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(anytile PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

add_executable(anytile_command src/cli/main.cpp)
set_target_properties(anytile_command PROPERTIES OUTPUT_NAME anytile)
target_link_libraries(anytile_command PRIVATE anytile_core)

# In a folder of its own, so that it shadows NVIDIA's only for those who put that folder on their PATH.
add_executable(tileiras src/cli/tileiras_main.cpp)
target_link_libraries(tileiras PRIVATE anytile_core)
set_target_properties(tileiras PROPERTIES RUNTIME_OUTPUT_DIRECTORY libexec)

if(ANYTILE_PYTHON)
  file(GLOB binding_sources CONFIGURE_DEPENDS python/binding/*.cpp)
  nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
  target_include_directories(_core PRIVATE python)
  target_link_libraries(_core PRIVATE anytile_core headers::dlpack)
  compile_by_folder(_core)
  # mypy finds it here, through pyproject.toml.
  set(core_stub ${PROJECT_BINARY_DIR}/stubs/anytile/_core.pyi)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/stubs/anytile)
  nanobind_add_stub(core_stub MODULE _core OUTPUT ${core_stub} PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core
                    PATTERN_FILE ${PROJECT_SOURCE_DIR}/python/binding/stub_patterns.txt)
endif()

include(cmake/install.cmake)

add_executable(bench_cpp_api EXCLUDE_FROM_ALL bench/cpp_api.cpp)
target_include_directories(bench_cpp_api PRIVATE examples/cpp)
# It times the shared library, as users have it; the core gives it the driver to compare with.
target_link_libraries(bench_cpp_api PRIVATE anytile::anytile anytile_core headers::cuda)

if(ANYTILE_TESTS)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/*.cpp)
  list(FILTER test_sources EXCLUDE REGEX "/tests/(fuzz|simulator|runtime/hip)/")
  add_library(random_kernels STATIC tests/fuzz/random_kernel.cpp tests/fuzz/mutation.cpp)
  target_include_directories(random_kernels PUBLIC tests)
  target_link_libraries(random_kernels PUBLIC anytile_core)
  file(GLOB simulator_sources CONFIGURE_DEPENDS tests/simulator/*.cpp)
  add_library(gpu_simulator STATIC ${simulator_sources})
  target_include_directories(gpu_simulator PUBLIC tests)
  target_link_libraries(gpu_simulator PUBLIC anytile_core)
  compile_by_folder(gpu_simulator)
  target_link_libraries(random_kernels PUBLIC gpu_simulator)
  add_executable(anytile_fuzz tests/fuzz/main.cpp tests/fuzz/foreign_cpu.cpp)
  target_link_libraries(anytile_fuzz PRIVATE random_kernels)
  add_executable(fuzz_corpus tests/fuzz/libfuzzer/corpus.cpp)
  target_link_libraries(fuzz_corpus PRIVATE random_kernels)

  add_executable(anytile_tests ${test_sources})
  target_include_directories(anytile_tests PRIVATE examples/cpp)
  target_compile_definitions(anytile_tests PRIVATE ANYTILE_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(anytile_tests PRIVATE random_kernels GTest::gtest_main headers::cuda)
  target_compile_options(anytile_tests PRIVATE -O0)  # Optimising them would take longer than running them.
  target_precompile_headers(anytile_tests PRIVATE cmake/precompiled.h <gtest/gtest.h>)
  compile_by_folder(anytile_tests)

  add_library(hip_stand_in MODULE tests/runtime/hip/stand_in.cpp)
  target_link_libraries(hip_stand_in PRIVATE anytile_settings ${CMAKE_DL_LIBS})
  set_target_properties(hip_stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY hip_stand_in OUTPUT_NAME amdhip64 SUFFIX .so.7)
  add_library(rccl_stand_in MODULE tests/runtime/hip/rccl_stand_in.cpp)
  target_link_libraries(rccl_stand_in PRIVATE anytile_settings ${CMAKE_DL_LIBS})
  set_target_properties(rccl_stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY hip_stand_in OUTPUT_NAME rccl SUFFIX .so.1)

  include(cmake/sanitizers.cmake)

  file(GLOB examples CONFIGURE_DEPENDS examples/cpp/*.cpp)
  find_path(stb_INCLUDE_DIR stb/stb_image_write.h)
  if(NOT stb_INCLUDE_DIR)
    message(WARNING "The triangle example is left out, for want of stb: apt install libstb-dev")
    list(FILTER examples EXCLUDE REGEX "/triangle\\.cpp$")
  endif()
  foreach(source ${examples})
    cmake_path(GET source STEM name)
    add_executable(example_${name} ${source})
    target_compile_options(example_${name} PRIVATE -Wall -Wextra)
    target_link_libraries(example_${name} PRIVATE anytile::anytile)
  endforeach()
  if(stb_INCLUDE_DIR)
    target_include_directories(example_triangle SYSTEM PRIVATE ${stb_INCLUDE_DIR})
  endif()
endif()
