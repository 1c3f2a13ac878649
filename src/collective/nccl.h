// The engine for GPUs: NCCL, or AMD's RCCL.
#pragma once

#include "collective/engine.h"
#include "platform/gpu/gpu.h"

namespace anytile::collective::nccl {

/// Where the ranks meet.
using Address = std::array<char, 128>;

/// Does what can fail on one rank alone, before any waits in `join`: it opens the GPU and loads the library.
/// Only rank 0 gets the address.
Address prepare(platform::Gpu gpu, int rank);

/// Waits for every rank to call it, with no timeout. The engine needs its GPU to be current for `run`.
std::unique_ptr<Engine> join(platform::Gpu gpu, const Address& address, Seat seat, double timeout);

}  // namespace anytile::collective::nccl
