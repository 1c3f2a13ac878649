#pragma once

#include "ir/function.h"

namespace anytile::analysis {

constexpr uint8_t kAlongX = 1, kAlongY = 2, kAlongZ = 4;

/// For each value, a bit for each axis of the grid that it may vary along.
ir::ValueMap<uint8_t> block_dependence(const ir::Function& function);

/// The same for the results of any kind of operation: bit i for result i.
ir::ValueMap<uint8_t> dependence_on(const ir::Function& function, ir::Opcode source);

/// The bits of any of `values`.
uint8_t dependence_of(const ir::ValueMap<uint8_t>& axes, std::span<const ir::Value> values);

}  // namespace anytile::analysis
