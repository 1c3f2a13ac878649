// Single PTX instructions, wrapped as functions for generated CUDA C++.
#pragma once

#include "codegen/emit/prelude.h"
#include "gpu/thread/thread_program.h"

namespace anytile::codegen::gpu {

/// Those that take no compile-time parameters.
std::vector<Helper> cuda_helpers(const Target& target);

/// (sums, the descriptor or the words of a, the descriptor of b)
Helper wgmma_helper(const Wgmma& product);
Helper mma_helper(const MatrixProduct& product);
Helper matrix_load_helper(const MatrixLoad& load);
Helper async_copy_helper(const AsyncCopy& copy);

/// (const TensorMap* map, u32 shared_address, [u32 mbarrier,] coordinates...)
Helper tensor_copy_helper(const TensorCopy& copy);

}  // namespace anytile::codegen::gpu
