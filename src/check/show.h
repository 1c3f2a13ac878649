// Shows the tiles of chosen lines.
#pragma once

#include "check/block.h"

namespace anytile::check {

class Show {
 public:
  Show(Context& context, std::string& out);

  /// Called after each operation of the first tile block.
  void after(const ir::Op& op, const Block& block);
  /// Notes the lines that showed nothing.
  void finish();

 private:
  struct Shown {
    std::string_view name;  ///< Of the line.
    ir::Location location;  ///< From that line outwards.
    ir::Value value;
  };

  void choose(std::string_view name);

  Context& context_;
  std::string& out_;
  std::multimap<const ir::Op*, Shown> shown_;
  std::set<std::string_view> silent_;
};

}  // namespace anytile::check
