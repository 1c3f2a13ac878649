#pragma once

#include "codegen/generated_kernel.h"
#include "codegen/target.h"

namespace anytile::runtime {

/// What a GPU kernel's machine code takes, and so how many of its CTAs a multiprocessor holds.
struct Resources {
  int registers = 0;
  int64_t local_bytes = 0;  ///< Of each thread.
  int64_t ctas = 0;
  int most_warps = 0;                         ///< That a multiprocessor could hold of any kernel.
  std::vector<std::string_view> limits = {};  ///< On `ctas`.
};

/// Compiles it for an NVIDIA or AMD target, whose GPU need not be here. Throws if the compiler is missing.
Resources resources_of(const codegen::GeneratedKernel& kernel, const codegen::Target& target);

}  // namespace anytile::runtime
