// A cubin is an ELF file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace anytile::platform::cuda {

/// Of each thread, for the kernel that needs the most.
struct CubinResources {
  int registers = 0;
  int64_t local_bytes = 0;
};

CubinResources resources_in(std::string_view cubin);

/// Turns each kernel's `__launch_bounds__` into the block size that it requires, as PTX's `.reqntid` would.
/// The driver then uses that size for a launch that asks for one thread.
void require_block_sizes(std::string& cubin);

/// Gives kernels and globals names that C++ might not allow them, such as `exp`. `names` has each by its
/// present symbol, which must be no shorter. Throws if one is taken.
void rename_symbols(std::string& cubin, const std::map<std::string, std::string, std::less<>>& names);

}  // namespace anytile::platform::cuda
