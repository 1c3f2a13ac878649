#pragma once

#include <deque>

#include "anytile/detail/arguments.h"
#include "binding/arrays.h"

namespace anytile::python {

/// Python values, in the form in which C++ gives them to a stored kernel. A tuple stands for its members.
class StoredArguments {
 public:
  StoredArguments(nb::tuple values, LaunchStream& stream);

  detail::Arguments erased() const { return erased_; }
  /// Of the first array, or the host.
  runtime::Place place() const { return arrays_.empty() ? runtime::Place{} : arrays_.front().device; }
  /// See `announce_write`. `number` is that of an erased argument.
  void announce_write_to(size_t number) const;

 private:
  void add(nb::handle value, int depth);
  std::optional<detail::Argument> hold_array(nb::handle value);

  LaunchStream& stream_;
  std::vector<nb::tuple> held_;  ///< Keeps the arrays alive if another thread changes a list.
  std::deque<Array> arrays_;
  std::vector<size_t> numbers_;  ///< For each of those, its argument's.
  std::deque<std::vector<detail::Argument>> lists_;
  std::vector<detail::Argument> erased_;
};

}  // namespace anytile::python
