// The `Executable` of each backend. `make_executable` compiles a kernel and calls one of these.
#pragma once

#include "codegen/generated_kernel.h"
#include "runtime/launch/executable.h"

namespace anytile::runtime {

// Where one takes a `function`, that must outlive it.
std::unique_ptr<Executable> check_executable(const ir::Function& function);
std::unique_ptr<Executable> cpu_executable(std::string_view binary, const codegen::LaunchPlan& plan,
                                           int threads);
std::unique_ptr<Executable> gpu_executable(const ir::Function& function, std::string binary,
                                           codegen::LaunchPlan plan, platform::Gpu gpu);
std::unique_ptr<Executable> opencl_executable(const codegen::GeneratedKernel& generated);

}  // namespace anytile::runtime
