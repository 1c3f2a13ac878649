#pragma once

#include "collective/engine.h"

namespace anytile::collective {

/// The job's processes, and the engine for their own memory.
struct Hosts {
  Seat seat;
  std::unique_ptr<Engine> engine;
};

/// Waits for every rank to call it. The engine has its own communicator, so its messages meet no others.
Hosts join_hosts(double timeout);

}  // namespace anytile::collective
