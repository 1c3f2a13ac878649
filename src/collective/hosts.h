#pragma once

#include "collective/engine.h"

namespace anytile::collective {

/// The job's processes, and the engine for their own memory.
struct Hosts {
  Seat seat;
  std::unique_ptr<Engine> engine;
};

/// Waits for every rank to call it. The engine's messages are apart from all others.
Hosts join_hosts(double timeout);

}  // namespace anytile::collective
