// Pipelines without TMA: the threads that compute also copy the factors of later iterations, with cp.async.
// Without that too, they load the next iteration's into registers while they work on this one's.
//
// A load is copied ahead if:
//  1. it feeds a factor of a product, and is in the body of a `for` loop;
//  2. the kernel cannot change what it reads, and it pads with zero;
//  3. it moves aligned runs of at least four bytes that no edge cuts;
//  4. every iteration reaches it; and
//  5. its place follows from the loop's counter, and from nothing else that the loop carries.
#pragma once

#include "gpu/transform/pipeline_plan.h"

namespace anytile::codegen::gpu {

/// Adds to `plan`'s `copy_rings`, `copied` and `read_by_threads`.
void plan_copy_rings(const KernelAnalysis& kernel, const Target& target, ThreadShape threads,
                     PipelinePlan& plan, Notes& notes);

}  // namespace anytile::codegen::gpu
