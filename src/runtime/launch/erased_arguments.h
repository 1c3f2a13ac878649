#pragma once

#include "anytile/detail/arguments.h"
#include "runtime/launch/compiled_kernel.h"
#include "runtime/launch/flat_arguments.h"

namespace anytile::runtime {

/// Throws unless the extents are those of a grid.
ir::Grid checked_grid(const ir::Grid& grid);
/// Why no launch or copy can take this array, or null.
const char* fault_of(const detail::Argument& array);

/// Checks and flattens the type-erased arguments of the C++ API.
class ErasedArguments : public FlatArguments {
 public:
  ErasedArguments(std::string_view kernel, size_t count) : FlatArguments(count), kernel_(kernel) {}

  // `number` counts the caller's arguments from 0, and `index` is the type of extents and strides.
  void add_number(size_t number, const detail::Argument& value, detail::DType type);
  void add_array(size_t number, const detail::Argument& array, ir::Scalar index);
  /// For a kernel that takes no extents and strides.
  void add_pointer(size_t number, const detail::Argument& array);
  void add_list(size_t number, const detail::Argument& list, ir::Scalar index);
  using FlatArguments::finish;

  /// Where the arrays are. Throws unless a kernel with these effects can be launched on them.
  Place checked_place(const analysis::MemoryEffects& effects, const Destination& destination) const;
  void launch(const CompiledKernel& kernel, const Destination& destination, const ir::Grid& grid) const;

  /// Throws unless the number fits.
  uint64_t bits_of(size_t number, const detail::Argument& value, detail::DType type) const;
  [[noreturn]] void refuse(size_t number, std::string_view complaint) const;

 private:
  /// The result points into `array` and `name_`.
  ArrayArgument checked(size_t number, const detail::Argument& array, ir::Scalar index);

  std::string_view kernel_;
  std::array<char, 24> name_{'#'};
  std::vector<std::pair<size_t, size_t>> read_only_;  ///< Arrays, with their arguments' numbers.
};

}  // namespace anytile::runtime
