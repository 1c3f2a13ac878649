#include "runtime/launch/executable.h"

#include <atomic>
#include <cstdio>
#include <mutex>

#include "analysis/memory_effects.h"
#include "check/check.h"
#include "codegen/choices.h"
#include "compiler/generate.h"
#include "gpu/layout/matrix_layouts.h"
#include "ir/text.h"
#include "platform/cuda/gpu.h"
#include "platform/gpu/kernel.h"
#include "platform/host/host.h"
#include "platform/opencl/opencl.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/launch/copier.h"
#include "runtime/launch/failures.h"
#include "runtime/launch/native_target.h"
#include "runtime/launch/staging.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace cuda = platform::cuda;
namespace opencl = platform::opencl;

class HostMemory final : public LaunchMemory {
 public:
  HostMemory(const Launch& launch, uint64_t bytes)
      : copier_(launch), bytes_(new char[bytes + Staging::kAlignment]) {}

  uint64_t base() const override {
    return round_up(reinterpret_cast<int64_t>(bytes_.get()), Staging::kAlignment);
  }
  void write(uint64_t offset, uint64_t from, uint64_t bytes) const override {
    copier_.copy(base() + offset, from, bytes);
  }
  void read(uint64_t to, uint64_t offset, uint64_t bytes) const override {
    copier_.copy(to, base() + offset, bytes);
  }

 private:
  Copier copier_;
  std::unique_ptr<char[]> bytes_;
};

class GpuMemory final : public LaunchMemory {
 public:
  GpuMemory(platform::Gpu gpu, const Launch& launch, uint64_t bytes)
      : scope_(gpu, launch.stream, launch.context),
        buffer_(scope_, bytes),
        copies_arrays_(!launch.arrays.gpu) {}

  uint64_t base() const override { return buffer_.address(); }
  void write(uint64_t offset, uint64_t from, uint64_t bytes) const override {
    if (copies_arrays_) return copy_and_wait(base() + offset, from, bytes);
    scope_.upload(base() + offset, {reinterpret_cast<const char*>(from), bytes});
  }
  void read(uint64_t to, uint64_t offset, uint64_t bytes) const override {
    copy_and_wait(to, base() + offset, bytes);
  }

 private:
  void copy_and_wait(uint64_t to, uint64_t from, uint64_t bytes) const {
    if (scope_.is_capturing())
      fail(
          "a CUDA graph cannot capture a launch that prints, asserts, has globals or takes host arrays; "
          "launch it outside the graph");
    scope_.copy(to, from, bytes);
  }

  platform::StreamScope scope_;
  platform::StreamBuffer buffer_;
  bool copies_arrays_;
};

/// The kernel's workspace follows the launch's own bytes.
class OpenClMemory final : public LaunchMemory {
 public:
  OpenClMemory(const Launch& launch, uint64_t bytes, uint64_t workspace_bytes)
      : workspace_offset(round_up(static_cast<int64_t>(bytes), Staging::kAlignment)),
        buffer(workspace_offset + workspace_bytes),
        copier_(launch) {}

  uint64_t base() const override { return 0; }
  void write(uint64_t offset, uint64_t from, uint64_t bytes) const override {
    std::vector<char> stop(copier_.is_plain() ? 0 : bytes);
    if (!stop.empty()) copier_.copy(reinterpret_cast<uint64_t>(stop.data()), from, bytes);
    buffer.write(offset, stop.empty() ? reinterpret_cast<char*>(from) : stop.data(), bytes);
  }
  void read(uint64_t to, uint64_t offset, uint64_t bytes) const override {
    std::vector<char> stop(copier_.is_plain() ? 0 : bytes);
    buffer.read(stop.empty() ? reinterpret_cast<char*>(to) : stop.data(), offset, bytes);
    if (!stop.empty()) copier_.copy(to, reinterpret_cast<uint64_t>(stop.data()), bytes);
  }

  const uint64_t workspace_offset;
  const opencl::Buffer buffer;

 private:
  Copier copier_;
};

class HostExecutable : public Executable {
  bool reaches(Place place) const final { return !place.gpu; }
  std::unique_ptr<LaunchMemory> allocate(const Launch& launch, uint64_t bytes) const final {
    return std::make_unique<HostMemory>(launch, bytes);
  }
};

class CheckExecutable final : public HostExecutable {
 public:
  explicit CheckExecutable(const ir::Function& function) : function_(function) {}
  void run(const Launch& launch, const LaunchMemory* /*memory*/) const override {
    check::run(function_, launch.signature, launch.grid, launch.arguments, *launch.task);
  }

 private:
  const ir::Function& function_;
};

class CpuExecutable final : public HostExecutable {
 public:
  CpuExecutable(std::string_view binary, const codegen::LaunchPlan& plan, int threads)
      : kernel_(binary, plan), threads_(threads) {}
  void run(const Launch& launch, const LaunchMemory* /*memory*/) const override {
    kernel_.launch(launch.grid, launch.arguments, threads_);
  }

 private:
  platform::host::Kernel kernel_;
  int threads_;
};

class OpenClExecutable final : public Executable {
 public:
  explicit OpenClExecutable(const codegen::GeneratedKernel& generated)
      : kernel_(generated.source, generated.plan) {}

  bool reaches(Place /*place*/) const override { return false; }
  std::unique_ptr<LaunchMemory> allocate(const Launch& launch, uint64_t bytes) const override {
    return std::make_unique<OpenClMemory>(launch, bytes, kernel_.workspace_bytes(launch.grid));
  }
  void run(const Launch& launch, const LaunchMemory* memory) const override {
    const auto& own = dynamic_cast<const OpenClMemory&>(*memory);
    kernel_.launch(own.buffer, own.workspace_offset, launch.grid, launch.arguments);
  }

 private:
  opencl::Kernel kernel_;
};

class GpuExecutable final : public Executable {
 public:
  GpuExecutable(const ir::Function& function, std::string code, codegen::LaunchPlan plan, platform::Gpu gpu)
      : function_(function),
        gpu_(gpu),
        cluster_(plan.blocks_per_tile_block),
        kernel_(api_of(gpu.vendor).make_kernel(std::move(code), std::move(plan))) {}

  void load(void* stream) const override {
    if (!kernel_->load(platform::StreamScope(gpu_, stream))) in_smaller_clusters().load(stream);
  }
  bool reaches(Place place) const override { return place.gpu.has_value(); }
  std::unique_ptr<LaunchMemory> allocate(const Launch& launch, uint64_t bytes) const override {
    return std::make_unique<GpuMemory>(gpu_, launch, bytes);
  }
  void run(const Launch& launch, const LaunchMemory* memory) const override {
    if (!kernel_->launch(platform::StreamScope(gpu_, launch.stream, launch.context), launch.grid,
                         launch.arguments))
      in_smaller_clusters().run(launch, memory);
  }

 private:
  /// For a part of a GPU that has no room for the cluster that the compiler chose.
  const Executable& in_smaller_clusters() const {
    const std::lock_guard lock(mutex_);
    if (smaller_) return *smaller_;
    Choices choices = codegen::pinned_choices(function_);
    if (choices.cluster > 0 && !is_own_choice_)
      fail(
          "the stream's multiprocessors have no room for a cluster of {} blocks; launch the kernel with a "
          "smaller `cluster`",
          cluster_);
    const auto compile = [&](int cluster) {
      choices.cluster = cluster;
      smaller_function_ = function_;
      codegen::pin(smaller_function_, choices);
      return make_executable(smaller_function_, Backend::Cuda, gpu_.index, nullptr);
    };
    try {
      smaller_ = compile(cluster_ / 2);
    } catch (const Error&) {
      smaller_ = compile(1);  // A cluster has no workspace, so its tiles may not fit.
    }
    dynamic_cast<GpuExecutable&>(*smaller_).is_own_choice_ = true;
    return *smaller_;
  }

  const ir::Function& function_;
  platform::Gpu gpu_;
  int cluster_;
  bool is_own_choice_ = false;  ///< It was not the user who pinned the cluster.
  std::unique_ptr<platform::GpuKernel> kernel_;
  mutable std::mutex mutex_;
  mutable ir::Function smaller_function_;
  mutable std::unique_ptr<Executable> smaller_;
};

void mention_older_products(const ir::Function& function, int gpu) {
  constexpr int kBlackwell = 100;
  bool has_product = false;
  ir::walk(function.body, [&](const ir::Op& op) {
    has_product |= codegen::gpu::is_product(op) || op.code == ir::Opcode::MmaFScaled;
  });
  static std::atomic_flag said;
  if (has_product && cuda::properties_of(gpu).capability >= kBlackwell && !said.test_and_set())
    std::fputs(
        "anytile: on this GPU products take the older path, mma.sync, and not Blackwell's own instructions\n",
        stderr);
}

std::unique_ptr<Executable> load(const ir::Function& function, std::string binary, codegen::LaunchPlan plan,
                                 Backend backend, int gpu, const Options& options) {
  if (backend == Backend::Cpu) return std::make_unique<CpuExecutable>(binary, plan, options.threads);
  return std::make_unique<GpuExecutable>(function, std::move(binary), std::move(plan),
                                         *place_of(backend, gpu).gpu);
}

}  // namespace

std::unique_ptr<Executable> make_executable(const ir::Function& function, Backend backend, int gpu,
                                            const TargetCode* code) {
  const Options options = Options::from_environment();
  if (backend == Backend::Cuda) mention_older_products(function, gpu);
  if (code) return load(function, code->bytes, code->plan, backend, gpu, options);
  const transform::Dump dump = options.dump_for(function.name);
  if (backend == Backend::Check) {
    transform::require_supported(function);
    if (dump) dump("input", ir::print(function));
    return std::make_unique<CheckExecutable>(function);
  }

  if (backend == Backend::OpenCl && analysis::relies_on_acquire(function) && !opencl::has_device_fence())
    fail(
        "kernel '{}' passes data between blocks by acquire and release, which the OpenCL device {} does not "
        "have; "
        "use another backend, or relaxed atomics if nothing depends on their order",
        function.name, opencl::device_name());
  const NativeTarget native = native_target(backend, gpu, options);
  const codegen::Target& target = native.target;
  try {
    codegen::GeneratedKernel generated = codegen::generate(function, target, dump);
    if (backend == Backend::OpenCl) return std::make_unique<OpenClExecutable>(generated);
    std::string binary = cached_binary(*compiler_for(target, options), generated.source,
                                       options.cache_directory, native.output());
    return load(function, std::move(binary), std::move(generated.plan), backend, gpu, options);
  } catch (...) {
    rethrow_with_reproducer(function, native.name);
  }
}

}  // namespace anytile::runtime
