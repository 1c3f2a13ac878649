#pragma once

#include "codegen/emit/prelude.h"
#include "ir/function.h"

namespace anytile::codegen {

/// The helper with which OpenCL code acquires and releases.
constexpr std::string_view kDeviceFence = "at_device_fence";

/// A statement that orders a thread's accesses, as the rest of its device or of the system sees them.
std::string fence(Dialect dialect, ir::MemoryScope scope);

/// `T name(GLOBAL u8* place, T first, T second)`, which does one element of the atomic load, store, update
/// or compare-and-swap `op` and returns what was there. What a device has no instruction for loops on a swap.
Helper atomic_helper(Dialect dialect, const ir::Op& op, ir::Scalar scalar);

}  // namespace anytile::codegen
