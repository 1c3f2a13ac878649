// Launching on `opencl`, which copies all arrays into one buffer and back.
#include "platform/opencl/opencl.h"
#include "runtime/launch/backends.h"
#include "runtime/launch/copier.h"
#include "runtime/launch/staging.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace opencl = platform::opencl;

/// One buffer holds the launch's arrays and then the kernel's workspace. Arrays on a GPU pass through a
/// bounce buffer on the host.
class OpenClMemory final : public LaunchMemory {
 public:
  OpenClMemory(const Launch& launch, uint64_t bytes, uint64_t workspace_bytes)
      : workspace_offset(round_up(static_cast<int64_t>(bytes), Staging::kAlignment)),
        buffer(workspace_offset + workspace_bytes),
        copier_(launch) {}

  uint64_t base() const override { return 0; }
  void write(uint64_t offset, uint64_t from, uint64_t bytes) const override {
    std::vector<char> bounce(copier_.is_plain() ? 0 : bytes);
    if (!bounce.empty()) copier_.copy(reinterpret_cast<uint64_t>(bounce.data()), from, bytes);
    buffer.write(offset, bounce.empty() ? reinterpret_cast<char*>(from) : bounce.data(), bytes);
  }
  void read(uint64_t to, uint64_t offset, uint64_t bytes) const override {
    std::vector<char> bounce(copier_.is_plain() ? 0 : bytes);
    buffer.read(bounce.empty() ? reinterpret_cast<char*>(to) : bounce.data(), offset, bytes);
    if (!bounce.empty()) copier_.copy(to, reinterpret_cast<uint64_t>(bounce.data()), bytes);
  }

  const uint64_t workspace_offset;
  const opencl::Buffer buffer;

 private:
  Copier copier_;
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

}  // namespace

std::unique_ptr<Executable> opencl_executable(const codegen::GeneratedKernel& generated) {
  return std::make_unique<OpenClExecutable>(generated);
}

}  // namespace anytile::runtime
