// Errors that a kernel finds after its launch has returned. It sets a flag in host memory, which costs
// nothing until then, works in a graph, and unlike a trap leaves the GPU usable.
#pragma once

#include "platform/gpu/stream.h"

namespace anytile::platform {

/// The device's address of an int32 that a kernel sets to report `message`, which must be a literal.
uint64_t error_flag(const StreamScope& scope, const char* message);

/// Throws for a flag that is set, and clears it.
void raise_deferred_errors();

}  // namespace anytile::platform
