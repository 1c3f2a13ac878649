# Programs that the Makefile builds with sanitizers, each from no more sources than it needs.
file(GLOB reader_sources CONFIGURE_DEPENDS src/support/*.cpp src/ir/*.cpp src/frontend/bytecode/*.cpp)
add_library(anytile_readers STATIC EXCLUDE_FROM_ALL ${reader_sources} src/runtime/bundle/bundle_file.cpp src/runtime/cache/digest.cpp)
target_link_libraries(anytile_readers PUBLIC anytile_settings PRIVATE headers::xxhash)

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS src/analysis/*.cpp src/transform/*.cpp src/codegen/*.cpp
     src/cpu/*.cpp src/gpu/*.cpp src/compiler/*.cpp)
add_library(anytile_compiler STATIC EXCLUDE_FROM_ALL ${compiler_sources})
target_link_libraries(anytile_compiler PUBLIC anytile_readers)
compile_by_folder(anytile_compiler)

add_executable(stress_tests EXCLUDE_FROM_ALL tests/runtime/stress_test.cpp tests/runtime/blocks_test.cpp)
target_include_directories(stress_tests PRIVATE tests)
target_link_libraries(stress_tests PRIVATE anytile_core GTest::gtest_main)

add_executable(fuzz_readers EXCLUDE_FROM_ALL tests/fuzz/libfuzzer/readers.cpp)
target_link_libraries(fuzz_readers PRIVATE anytile_readers -fsanitize=fuzzer)

add_executable(fuzz_compiler EXCLUDE_FROM_ALL tests/fuzz/libfuzzer/compiler.cpp tests/fuzz/mutation.cpp)
target_include_directories(fuzz_compiler PRIVATE tests)
target_link_libraries(fuzz_compiler PRIVATE anytile_compiler -fsanitize=fuzzer)

file(GLOB ttir_sources CONFIGURE_DEPENDS src/frontend/triton/*.cpp)
add_library(anytile_ttir STATIC EXCLUDE_FROM_ALL ${ttir_sources})
target_link_libraries(anytile_ttir PUBLIC anytile_compiler)
compile_by_folder(anytile_ttir)
add_executable(fuzz_ttir EXCLUDE_FROM_ALL tests/fuzz/libfuzzer/ttir.cpp)
target_link_libraries(fuzz_ttir PRIVATE anytile_ttir -fsanitize=fuzzer)

# Their sources are in other targets too, and clang-tidy would read each once for each target.
set_target_properties(anytile_readers anytile_compiler anytile_ttir stress_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
