// Compiled kernels on disk.
//
// An entry is named by a hash of the format's version, the compiler's identity and the source. It holds
// a checksum of the binary, then the binary, and appears by one rename. So processes may share a
// directory, and an entry that is damaged, or cannot be written, only costs a compilation.
#pragma once

#include "codegen/target.h"
#include "platform/compiler.h"
#include "runtime/options.h"

namespace anytile::runtime {

constexpr size_t kDigestLength = 32;

/// XXH3 of 128 bits, in hexadecimal.
std::string digest(std::string_view bytes);

/// Throws for a target whose code only its driver compiles.
std::unique_ptr<platform::Compiler> compiler_for(const codegen::Target& target, const Options& options);

std::string cached_binary(const platform::Compiler& compiler, const std::string& source,
                          const std::filesystem::path& directory);

}  // namespace anytile::runtime
