// What differs between backends when a kernel is launched.
#pragma once

#include <memory>

#include "ir/function.h"
#include "ir/launch.h"
#include "runtime/launch/device.h"

namespace anytile::check {
struct Task;
}

namespace anytile::runtime {

struct Launch {
  ir::Grid grid;
  const ir::Signature& signature;
  ir::Arguments arguments;
  Place arrays;
  void* stream = nullptr;             ///< A GPU's stream, where the arrays or the backend have use for one.
  void* context = nullptr;            ///< The stream's, if it is known.
  const check::Task* task = nullptr;  ///< Set once a `Watcher` has seen the launch.
  bool is_timed = false;              ///< A tuner's launch, which is neither saved nor compared.
};

/// Memory that a backend's kernels can access, allocated for one launch. The addresses `from` and `to` are on
/// the host, or wherever the launch's arrays are.
class LaunchMemory {
 public:
  virtual ~LaunchMemory() = default;

  /// Its address as a kernel sees it.
  virtual uint64_t base() const = 0;
  virtual void write(uint64_t offset, uint64_t from, uint64_t bytes) const = 0;
  /// Waits for the launch.
  virtual void read(uint64_t to, uint64_t offset, uint64_t bytes) const = 0;
};

class Executable {
 public:
  virtual ~Executable() = default;

  /// Does what the first launch on a stream would otherwise have to.
  virtual void load(void* /*stream*/) const {}
  /// Whether the kernel can use arrays there without a copy.
  virtual bool reaches(Place place) const = 0;
  virtual std::unique_ptr<LaunchMemory> allocate(const Launch& launch, uint64_t bytes) const = 0;
  /// `memory` is what `allocate` gave, if the launch needed any.
  virtual void run(const Launch& launch, const LaunchMemory* memory) const = 0;
};

struct TargetCode;

/// `function` must outlive it. It is compiled, unless `code` from a bundle is given.
std::unique_ptr<Executable> make_executable(const ir::Function& function, Backend backend, int gpu,
                                            const TargetCode* code);

}  // namespace anytile::runtime
