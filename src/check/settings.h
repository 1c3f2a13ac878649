#pragma once

#include <span>

#include "anytile/check.h"
#include "ir/launch.h"

namespace anytile::check {

enum class Kind : uint8_t {
  Outside,
  Padding,
  Race,
  Duplicate,
  Assume,
  Wrap,
  Division,
  Assert,
  Step,
  Deadlock,
  NaN,
  Unwritten,
  Difference
};
constexpr std::array<std::string_view, 13> kKindNames{
    "outside", "padding", "race",     "duplicate", "assume",    "wrap",      "division",
    "assert",  "step",    "deadlock", "nan",       "unwritten", "difference"};

/// How to check a launch.
struct Settings {
  CheckOptions options = {};
  bool lists_all = false;  ///< Go on after a finding.
  bool compares = false;   ///< Check launches on other backends too, and compare the results.

  /// Parses words such as "nan" and "blocks=edges", as ANYTILE_CHECK and `anytile replay` take them.
  static Settings parse(std::span<const std::string> words);
  /// Parses words that are separated by spaces. A word may be in double quotes.
  static Settings parse(const std::string& text);
};

/// Throws for a misspelt option.
void require_valid(const CheckOptions& options);

/// The blocks of a launch that are run, in the order of their numbers.
class ChosenBlocks {
 public:
  ChosenBlocks(const ir::Grid& grid, std::span<const std::string> names);

  int64_t size() const { return numbers_ ? std::ssize(*numbers_) : ir::block_count(grid_); }
  bool are_all() const { return size() == ir::block_count(grid_); }
  ir::Grid operator[](int64_t place) const {
    return ir::block_numbered(numbers_ ? (*numbers_)[place] : place, grid_);
  }

 private:
  ir::Grid grid_;
  std::optional<std::vector<int64_t>> numbers_;
};

}  // namespace anytile::check
