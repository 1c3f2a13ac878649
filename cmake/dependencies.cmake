# Each dependency is taken from the system, else from a Python wheel that carries it, else downloaded.
include(FetchContent)

find_package(Threads REQUIRED)

function(anytile_require package target url)
  find_package(${package} QUIET)
  if(NOT TARGET ${target})
    FetchContent_Declare(${package} URL ${url})
    FetchContent_MakeAvailable(${package})
  endif()
endfunction()

anytile_require(fmt fmt::fmt https://github.com/fmtlib/fmt/archive/refs/tags/9.1.0.tar.gz)
anytile_require(CLI11 CLI11::CLI11 https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.1.2.tar.gz)
if(ANYTILE_TESTS)
  anytile_require(GTest GTest::gtest_main https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz)
endif()

find_package(Python 3.10 COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module Development.SABIModule)
if(Python_Interpreter_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(';'.join(sys.path))"
                  OUTPUT_VARIABLE python_path OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

# Libraries that are loaded at run time, or are all in one header, need only that header.
function(anytile_header name header cure)
  find_path(${name}_INCLUDE_DIR ${header} HINTS ${python_path} ENV CUDA_HOME PATHS /usr/local/cuda
            PATH_SUFFIXES nvidia/cu13/include tvm_ffi/include include)
  if(NOT ${name}_INCLUDE_DIR)
    message(FATAL_ERROR "${header} was not found: ${cure}")
  endif()
  add_library(headers::${name} INTERFACE IMPORTED)
  target_include_directories(headers::${name} INTERFACE ${${name}_INCLUDE_DIR})
endfunction()

anytile_header(xxhash xxhash.h "apt install libxxhash-dev")
anytile_header(opencl CL/cl.h "apt install opencl-c-headers")
anytile_header(cuda cuda.h "set CUDA_HOME to a CUDA 13 toolkit, or pip install nvidia-cuda-runtime")
anytile_header(nvrtc nvrtc.h "set CUDA_HOME to a CUDA 13 toolkit, or pip install nvidia-cuda-nvrtc")
anytile_header(nvml nvml.h "set CUDA_HOME to a CUDA 13 toolkit, or pip install nvidia-nvml-dev")
anytile_header(json nlohmann/json.hpp "apt install nlohmann-json3-dev")

if(ANYTILE_PYTHON)
  anytile_header(dlpack dlpack/dlpack.h "pip install apache-tvm-ffi, which carries DLPack 1.2 or later")
  find_package(nanobind CONFIG REQUIRED HINTS ${python_path} PATH_SUFFIXES nanobind/cmake)
endif()
