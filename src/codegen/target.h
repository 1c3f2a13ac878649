#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace anytile::codegen {

enum class Dialect : uint8_t { C, Cuda, OpenCl };

/// All that code generation may know about a machine.
struct Target {
  std::string name;
  Dialect dialect = Dialect::C;

  int vector_bytes = 16;
  int vector_registers = 16;

  int lanes = 1;  ///< Threads in a warp; 1 where there are no sub-groups.
  int max_threads = 256;
  int64_t shared_bytes = int64_t{32} << 10;  ///< The most that one block may use.
  bool has_wgmma = false;
  bool has_tma = false;

  /// The name under which a kernel gives hints for this target.
  std::string_view architecture() const {
    return std::string_view(name).substr(0, name.size() - name.ends_with('a'));
  }
};

/// Throws for an unknown name, listing the known ones.
Target target_named(std::string_view name);

}  // namespace anytile::codegen
