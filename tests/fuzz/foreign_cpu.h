// Running a kernel's code for a processor other than this one.
#pragma once

#include "codegen/generated_kernel.h"

namespace anytile::fuzz {

/// Memory that the argument numbered `word` points into.
struct Region {
  size_t word;
  std::span<char> bytes;
};

/// Code for `armv8-a` is cross-compiled and run by qemu. Code for an x86 level is compiled for this
/// processor, with C in place of its assembly, so that all but those instructions themselves is tried.
void run_on_foreign_cpu(const codegen::Target& target, const ir::Function& function, const ir::Grid& grid,
                        std::span<const uint64_t> words, std::span<const Region> regions);

}  // namespace anytile::fuzz
