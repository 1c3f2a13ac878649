// Launching on `cpu` and `check`.
#include "check/check.h"
#include "platform/host/host.h"
#include "runtime/launch/backends.h"
#include "runtime/launch/copier.h"
#include "runtime/launch/staging.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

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

}  // namespace

std::unique_ptr<Executable> check_executable(const ir::Function& function) {
  return std::make_unique<CheckExecutable>(function);
}

std::unique_ptr<Executable> cpu_executable(std::string_view binary, const codegen::LaunchPlan& plan,
                                           int threads) {
  return std::make_unique<CpuExecutable>(binary, plan, threads);
}

}  // namespace anytile::runtime
