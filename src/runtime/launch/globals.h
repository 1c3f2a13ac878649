// The values of Tile IR's globals, which all the kernels of a module share and which last from launch to
// launch.
//
// They are kept on the host. Each kernel has its own layout of those it uses, which a launch copies in and
// out.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/launch/device.h"
#include "transform/static_memory.h"

namespace anytile::runtime {

/// Of one module on one device.
class ModuleGlobals {
 public:
  /// A launch holds this from `load` to `store`, so that no write is lost.
  std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }
  /// Puts the current values in a kernel's layout.
  void load(transform::StaticMemory& memory) const;
  void store(const transform::StaticMemory& memory);

  std::shared_ptr<ModuleGlobals> copy() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::string> values_;  ///< By key. One that is absent has its initial value.
};

class BundleGlobals {
 public:
  std::shared_ptr<ModuleGlobals> of(size_t module, Backend backend, int gpu);

 private:
  std::mutex mutex_;
  std::map<std::tuple<size_t, Backend, int>, std::shared_ptr<ModuleGlobals>> modules_;
};

}  // namespace anytile::runtime
