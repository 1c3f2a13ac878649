#pragma once

#include "gpu/ir/schedule.h"

namespace anytile::gpu {

/// The source of a finished thread program, in the target's dialect.
std::string emit(const ir::Function& program, const Target& target, std::string_view entry);

std::string emit_cuda(const ir::Function& program, const Target& target, std::string_view entry);
std::string emit_hip(const ir::Function& program, const Target& target, std::string_view entry);
std::string emit_opencl(const ir::Function& program, const Target& target, std::string_view entry);

}  // namespace anytile::gpu
