// Compiled kernels on disk.
//
// An entry is named by a hash of the format's version, the compiler's identity and the source. It holds
// a checksum of that name and the binary, then the binary. An entry that is damaged, is another user's, or
// cannot be written, only costs a compilation.
#pragma once

#include "codegen/target.h"
#include "platform/compiler.h"
#include "runtime/cache/digest.h"
#include "runtime/launch/options.h"

namespace anytile::runtime {

/// Throws for a target whose code only its driver compiles.
std::unique_ptr<platform::Compiler> compiler_for(const codegen::Target& target, const Options& options,
                                                 platform::LineInfo line_info = platform::LineInfo::With);

/// Compiles `source`, unless it is cached. `output` is `Assembly` where the driver is to compile PTX.
std::string cached_binary(const platform::Compiler& compiler, const std::string& source,
                          const std::filesystem::path& directory,
                          platform::Compiler::Output output = platform::Compiler::Output::Binary);

}  // namespace anytile::runtime
