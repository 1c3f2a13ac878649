#pragma once

#include "check/targets.h"

namespace anytile::check {

/// Carries out a load, a store or an atomic, and reports its faults. `targets` is scratch space.
void access(Context& context, Block& block, const ir::Op& op, std::vector<Target>& targets);

}  // namespace anytile::check
