// Resources that became unused where they could not be freed, such as in a callback of the driver's.
#pragma once

#include <memory>

namespace anytile::platform {

void retire(std::shared_ptr<void> resource);

/// Frees them. That may wait for the GPU, so it is done only where the caller waits anyway.
void release_retired();

/// From now on nothing is unloaded, because the process is about to end and should not wait for its GPU.
void keep_modules_loaded();
bool may_unload_modules();

}  // namespace anytile::platform
