// Moves blocks of generated C into functions. Blocks that differ only in their variables and constants share
// one, so an unrolled kernel compiles each kind of statement once.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace anytile::codegen::cpu {

class Outliner {
 public:
  /// The statement to run in place of `block`. `types` has the C type of each variable that it may take from
  /// outside.
  std::string call_for(std::string_view block, const std::map<std::string, std::string, std::less<>>& types);
  const std::string& functions() const { return functions_; }

 private:
  /// Blocks with the same text, but for names and constants.
  struct Kind {
    std::vector<std::string>
        constants;  ///< Of the first. Those that a later one has otherwise become parameters.
    std::map<std::vector<bool>, std::string> functions;  ///< By which are.
  };

  std::map<std::string, Kind> kinds_;
  std::string functions_;
  int count_ = 0;
};

}  // namespace anytile::codegen::cpu
