#include "runtime/compiled_kernel.h"

#include "check/interpreter.h"
#include "ir/support.h"
#include "ir/text.h"
#include "passes/memory_effects.h"
#include "platform/cuda/gpu.h"
#include "platform/host/host.h"
#include "platform/opencl/opencl.h"
#include "runtime/binary_cache.h"
#include "runtime/staging.h"

namespace anytile::runtime {
namespace {

namespace cuda = platform::cuda;

/// Takes its arrays in host memory.
class HostKernel : public CompiledKernel {
 public:
  using CompiledKernel::CompiledKernel;

 private:
  virtual void run_on_host(const ir::Grid& grid, ir::Arguments arguments) const = 0;

  void run(const Launch& launch) const final {
    if (!launch.arrays.gpu) return run_on_host(launch.grid, launch.arguments);
    const cuda::StreamScope scope(*launch.arrays.gpu, launch.stream);
    const Staging staging(signature(), launch.arguments);
    std::vector<char> memory(staging.bytes() + Staging::kAlignment);
    const uint64_t base = round_up(reinterpret_cast<int64_t>(memory.data()), Staging::kAlignment);
    staging.copy_in([&](uint64_t address, uint64_t offset, uint64_t bytes) {
      scope.copy(base + offset, address, bytes);
    });
    run_on_host(launch.grid, staging.arguments_at(base));
    staging.copy_out([&](uint64_t address, uint64_t offset, uint64_t bytes) {
      scope.copy(address, base + offset, bytes);
    });
  }
};

class CheckKernel final : public HostKernel {
 public:
  CheckKernel(ir::Signature signature, ir::Function function)
      : HostKernel(std::move(signature)), function_(std::move(function)) {}

 private:
  void run_on_host(const ir::Grid& grid, ir::Arguments arguments) const override {
    check::interpret(function_, signature(), grid, arguments);
  }

  ir::Function function_;
};

class CpuKernel final : public HostKernel {
 public:
  CpuKernel(ir::Signature signature, std::string_view binary, const codegen::LaunchPlan& plan, int threads)
      : HostKernel(std::move(signature)), kernel_(binary, plan), threads_(threads) {}

 private:
  void run_on_host(const ir::Grid& grid, ir::Arguments arguments) const override {
    kernel_.launch(grid, arguments, threads_);
  }

  platform::host::Kernel kernel_;
  int threads_;
};

class OpenClKernel final : public HostKernel {
 public:
  OpenClKernel(ir::Signature signature, const codegen::GeneratedKernel& generated)
      : HostKernel(std::move(signature)), kernel_(generated.source, generated.plan) {}

 private:
  void run_on_host(const ir::Grid& grid, ir::Arguments arguments) const override {
    const Staging staging(signature(), arguments);
    const platform::opencl::Buffer buffer(staging.bytes() + kernel_.workspace_bytes(grid));
    staging.copy_in([&](uint64_t address, uint64_t offset, uint64_t bytes) {
      buffer.write(offset, reinterpret_cast<void*>(address), bytes);
    });
    kernel_.launch(buffer, staging.bytes(), grid, staging.arguments_at(0));
    staging.copy_out_elements([&](uint64_t address, uint64_t offset, uint64_t bytes) {
      buffer.read(reinterpret_cast<void*>(address), offset, bytes);
    });
  }

  platform::opencl::Kernel kernel_;
};

class CudaKernel final : public CompiledKernel {
 public:
  CudaKernel(ir::Signature signature, std::string binary, codegen::LaunchPlan plan, int gpu)
      : CompiledKernel(std::move(signature)), kernel_(std::move(binary), std::move(plan)), gpu_(gpu) {}

 private:
  void run(const Launch& launch) const override {
    const cuda::StreamScope scope(gpu_, launch.stream);
    if (launch.arrays.gpu) return kernel_.launch(scope, launch.grid, launch.arguments);
    const Staging staging(signature(), launch.arguments);
    const cuda::StreamBuffer buffer(scope, staging.bytes());
    staging.copy_in([&](uint64_t address, uint64_t offset, uint64_t bytes) {
      scope.copy(buffer.address() + offset, address, bytes);
    });
    kernel_.launch(scope, launch.grid, staging.arguments_at(buffer.address()));
    staging.copy_out_elements([&](uint64_t address, uint64_t offset, uint64_t bytes) {
      scope.copy(address, buffer.address() + offset, bytes);
    });
  }

  cuda::Kernel kernel_;
  int gpu_;
};

void mark_written_arrays(const ir::Function& function, ir::Signature& signature) {
  const std::vector<ir::Value>& parameters = function.body.arguments;
  const passes::MemoryEffects effects(function);
  for (ir::ArrayParameter& array : signature.arrays) {
    if (array.pointer + 2 * array.rank >= parameters.size() ||
        !function.type(parameters[array.pointer]).element.is_pointer)
      fail("kernel '{}' does not take array '{}' as a pointer, extents and strides", function.name,
           array.name);
    array.written = effects.writes(array.pointer);
  }
}

}  // namespace

std::unique_ptr<CompiledKernel> CompiledKernel::compile(ir::Function function, ir::Signature signature,
                                                        Backend backend, int gpu) {
  passes::require_supported(function);
  mark_written_arrays(function, signature);
  const Options options = Options::from_environment();
  const passes::Dump dump = options.dump_for(function.name);
  if (backend == Backend::Check) {
    if (dump) dump("input", ir::print(function));
    return std::make_unique<CheckKernel>(std::move(signature), std::move(function));
  }

  const codegen::Target target = backend == Backend::Cpu ? platform::host::native_target()
                                 : backend == Backend::Cuda
                                     ? cuda::native_target(gpu)
                                     : platform::opencl::native_target(options.emulate_warps);
  codegen::GeneratedKernel generated = codegen::generate(std::move(function), target, dump);
  if (backend == Backend::OpenCl) return std::make_unique<OpenClKernel>(std::move(signature), generated);
  std::string binary =
      cached_binary(*compiler_for(target, options), generated.source, options.cache_directory);
  if (backend == Backend::Cpu)
    return std::make_unique<CpuKernel>(std::move(signature), binary, generated.plan, options.threads);
  return std::make_unique<CudaKernel>(std::move(signature), std::move(binary), std::move(generated.plan),
                                      gpu);
}

}  // namespace anytile::runtime
