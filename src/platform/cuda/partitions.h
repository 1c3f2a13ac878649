// Streams that run on only some of a GPU's multiprocessors. This needs no privilege, and changes no setting.
#pragma once

#include "platform/gpu/api.h"

namespace anytile::platform::cuda {

/// A stream on at least `count` SMs. It gets those that other confined streams use least.
std::shared_ptr<void> create_confined_stream(int device, int count, int priority);

/// The multiprocessors of a green context.
int size_of_partition(void* partition);
/// Those of the stream's green context, whoever made it, or else what MPS or MIG leaves to its context.
int available_multiprocessors(const StreamState& state);

}  // namespace anytile::platform::cuda
