// The two programs that a kernel with a producer stands for. Their values keep the kernel's numbers.
#pragma once

#include "gpu/ir/schedule.h"

namespace anytile::gpu {

bool has_producer(const ir::Function& kernel);
/// Whether `op` makes a producer's pipeline, or a buffer of one. `declared` has the results of the earlier
/// ones.
bool declares_for_producer(const Op& op, std::vector<Value>& declared);

/// The copies that the producer does, with the control flow and the values that they depend on.
ir::Function producer_program(ir::Function kernel);
/// All the rest.
ir::Function consumer_program(ir::Function kernel);

}  // namespace anytile::gpu
