// Single PTX instructions, wrapped as functions for generated CUDA C++.
#pragma once

#include "codegen/emit/prelude.h"
#include "gpu/layout/warp_mma.h"

namespace anytile::gpu {

using codegen::Helper;

/// Those that take no compile-time parameters.
std::vector<Helper> cuda_helpers(const Target& target);

/// For an element-wise operation whose `text` names an instruction.
Helper arithmetic_helper(const Op& op, Scalar scalar);
/// What stands for `text` between the quotes of a string literal.
std::string escaped_for_c(std::string_view text);
/// For a user's inline PTX. Its $0 becomes CUDA's %0, and other punctuation is escaped so that it stays
/// inside the string.
Helper assembly_helper(const ir::Function& function, const Op& op);
/// (address, registers), for a `st` that adds atomically.
Helper reduction_helper(const Op& store, ir::Element registers);
/// (accumulator, the descriptor or the words of A, the descriptor of B)
Helper wgmma_helper(const Op& wgmma);
Helper mma_helper(const Op& warp_mma, const WarpMma& instruction);
Helper matrix_load_helper(const Op& ldmatrix);
Helper async_copy_helper(const Op& cp_async);
/// (const TensorMap* map, u32 shared_address, [u32 mbarrier,] coordinates...)
Helper tensor_copy_helper(const Op& copy);
/// (char* scratch, address base, extents..., strides...)
Helper map_building_helper(const Op& build_map);

}  // namespace anytile::gpu
