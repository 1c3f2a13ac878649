// Compiled kernels in memory. Each Python kernel, C++ kernel and stored kernel owns one cache.
//
// A key is `kernel_key`, then whatever else the owner compiles in, such as constants, and last the traits.
#pragma once

#include "anytile/choices.h"
#include "runtime/cache/once_map.h"
#include "runtime/launch/compiled_kernel.h"
#include "runtime/launch/flat_arguments.h"

namespace anytile::runtime {

using KernelCache = OnceMap<CompiledKernel>;

std::string kernel_key(const Destination& destination, const Choices& choices = {});
/// Lists of different lengths get the same key.
void add_traits_to_key(std::string& key, const FlatArguments& arguments);

}  // namespace anytile::runtime
