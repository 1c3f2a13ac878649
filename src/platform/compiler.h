#pragma once

#include <cstdint>
#include <string>

namespace anytile::platform {

/// Whether code says which source line each instruction is from. Compilers then record the working directory.
enum class LineInfo : uint8_t { With, Without };

/// A platform's own compiler, set up for one target.
class Compiler {
 public:
  /// AssemblyWithLines says by `.file` and `.loc` where each instruction comes from.
  enum class Output : uint8_t { Assembly, AssemblyWithLines, Binary };

  struct Result {
    std::string bytes;
    std::string log;  ///< Warnings.
  };

  virtual ~Compiler() = default;

  /// Changes whenever the same source could give another binary.
  virtual std::string identity() const = 0;
  virtual Result compile(const std::string& source, Output output) const = 0;
};

}  // namespace anytile::platform
