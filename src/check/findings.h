// Collects faults, and puts them into words.
#pragma once

#include <set>

#include "check/settings.h"
#include "check/source.h"

namespace anytile::check {

struct Fault {
  Kind kind;
  const ir::Op* op;
  std::string headline;
  std::string detail;  ///< The element and the values.
  ir::Shape element = {};
  std::string argument = {};
  std::string help = {};
  const ir::Op* other = nullptr;  ///< A second place that has a part in it.
  std::string other_part = {};    ///< Such as "the padding comes from".
};

class Findings {
 public:
  /// Thrown at the first finding, unless all are wanted.
  struct Enough {};

  /// `source` is null if the text is to be read from its files.
  Findings(const ir::Function& function, const Settings& settings, const SourceText* source, Report& report);

  /// `block` is nothing for a fault of the whole launch.
  void add(const Fault& fault, const std::optional<ir::Grid>& block);
  /// Lists something in the report as unchecked.
  void add_unchecked(std::string_view what);
  void add_compared(int64_t elements) { report_.compared += elements; }
  const SourceText& source();
  bool empty() const { return report_.findings.size() == first_; }

 private:
  bool is_suppressed(const Fault& fault);
  std::string message_for(const Fault& fault, const std::optional<ir::Grid>& block);

  const ir::Function& function_;
  const Settings& settings_;
  std::optional<SourceText> source_;
  Report& report_;
  size_t first_;                 ///< This launch's first finding. The report may hold earlier launches' too.
  std::set<std::string> notes_;  ///< What the report already lists as unchecked.
  /// The index of each finding in the report, by its kind and place. Nothing if it is suppressed.
  std::map<std::string, std::optional<size_t>> seen_;
};

/// Such as "element [3, 1] of the tile", or "the value" for a scalar.
std::string name_element(const ir::Shape& element);
std::string to_string(const ir::Grid& block);
/// Such as "1 block" and "2 blocks".
std::string counted(int64_t count, std::string_view noun);

}  // namespace anytile::check
