// Running a kernel's C++ to get its IR.
#pragma once

#include "anytile/kernel.h"
#include "ir/function.h"

namespace anytile::language {

/// The values of an array's pointer, extents and strides: parameters, or what was loaded from a list.
struct RecordedArray {
  size_t origin = 0;  ///< The flat parameter that it is reached through.
  std::vector<ir::Value> words;
};

/// A kernel for any arrays. It has no tokens yet, and assumes nothing.
struct Recording {
  ir::Function function;
  std::vector<RecordedArray> arrays;
};

Recording record(const std::string& name, std::span<const detail::Parameter> parameters,
                 const std::function<void()>& body);

/// Adds to the entry hints of a kernel, replacing those that `hints` gives again.
void add_hints(ir::Hints& entry, const Hints& hints);

}  // namespace anytile::language
