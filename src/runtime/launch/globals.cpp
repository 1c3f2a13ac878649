#include "runtime/launch/globals.h"

namespace anytile::runtime {

void ModuleGlobals::load(transform::StaticMemory& memory) const {
  for (const transform::GlobalPlace& global : memory.places)
    if (const auto found = values_.find(global.key); found != values_.end())
      memory.globals.replace(global.offset, global.bytes, found->second);
}

void ModuleGlobals::store(const transform::StaticMemory& memory) {
  for (const transform::GlobalPlace& global : memory.places)
    values_[global.key].assign(memory.globals, global.offset, global.bytes);
}

std::shared_ptr<ModuleGlobals> ModuleGlobals::copy() const {
  const auto held = lock();
  auto result = std::make_shared<ModuleGlobals>();
  result->values_ = values_;
  return result;
}

std::shared_ptr<ModuleGlobals> BundleGlobals::of(size_t module, Backend backend, int gpu) {
  const std::lock_guard lock(mutex_);
  return modules_.try_emplace({module, backend, gpu}, std::make_shared<ModuleGlobals>()).first->second;
}

}  // namespace anytile::runtime
