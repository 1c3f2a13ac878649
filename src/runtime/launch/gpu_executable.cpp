// Launching on `cuda` and `hip`.
#include <mutex>

#include "codegen/choices.h"
#include "platform/gpu/kernel.h"
#include "runtime/launch/backends.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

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

class GpuExecutable final : public Executable {
 public:
  GpuExecutable(const ir::Function& function, std::string code, codegen::LaunchPlan plan, platform::Gpu gpu)
      : function_(function),
        gpu_(gpu),
        cluster_(plan.ctas_per_tile_block),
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
  /// Compiles the kernel again, for a partition of a GPU that is too small for the compiler's cluster.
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
      smaller_ = compile(1);  // Tiles that no longer fit need a workspace, and clusters have none.
    }
    dynamic_cast<GpuExecutable&>(*smaller_).is_own_choice_ = true;
    return *smaller_;
  }

  const ir::Function& function_;
  platform::Gpu gpu_;
  int cluster_;
  bool is_own_choice_ = false;  ///< `in_smaller_clusters` pinned the cluster, not the user.
  std::unique_ptr<platform::GpuKernel> kernel_;
  mutable std::mutex mutex_;
  mutable ir::Function smaller_function_;
  mutable std::unique_ptr<Executable> smaller_;
};

}  // namespace

std::unique_ptr<Executable> gpu_executable(const ir::Function& function, std::string binary,
                                           codegen::LaunchPlan plan, platform::Gpu gpu) {
  return std::make_unique<GpuExecutable>(function, std::move(binary), std::move(plan), gpu);
}

}  // namespace anytile::runtime
