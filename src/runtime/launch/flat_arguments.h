#pragma once

#include "anytile/detail/arguments.h"
#include "runtime/launch/compiled_kernel.h"
#include "runtime/launch/specialisation.h"

namespace anytile::runtime {

/// Where a launch goes.
struct Destination {
  Backend backend;
  int gpu = 0;
  void* stream = nullptr;
  void* context = nullptr;  ///< The stream's, if it is known.
};

/// Throws unless the extents are those of a grid.
ir::Grid checked_grid(const ir::Grid& grid);
/// Why no launch or copy can take this array, or null.
const char* fault_of(const detail::Argument& array);

/// The C++ arguments of one launch, as the words and signature that a compiled kernel takes.
class FlatArguments {
 public:
  FlatArguments(std::string_view kernel, size_t count);

  // `number` counts the caller's arguments from 0, and `index` is the type of extents and strides.
  void add_number(size_t number, const detail::Argument& value, detail::DType type);
  void add_array(size_t number, const detail::Argument& array, ir::Scalar index);
  /// For a kernel that takes no extents and strides.
  void add_pointer(size_t number, const detail::Argument& array);
  void add_list(size_t number, const detail::Argument& list, ir::Scalar index);
  /// After the last of those.
  void finish();

  const ir::Signature& signature() const { return signature_; }
  ir::Arguments words() const { return words_; }
  std::span<const ArrayTraits> traits() const { return traits_; }

  /// Equal for launches that can share a specialisation, given equal constants.
  std::string key_for(const Destination& destination) const;

  /// Where the arrays are. Throws unless a kernel with these effects can be launched on them.
  Place checked_place(const analysis::MemoryEffects& effects, const Destination& destination) const;
  void launch(const CompiledKernel& kernel, const Destination& destination, const ir::Grid& grid) const;

  /// Throws unless the number fits.
  uint64_t bits_of(size_t number, const detail::Argument& value, detail::DType type) const;
  [[noreturn]] void refuse(size_t number, std::string_view complaint) const;

 private:
  /// Checks and describes an array, and appends its extents and strides to `words`.
  ir::ArrayParameter& add_shape(size_t number, const detail::Argument& array, ir::Scalar index,
                                std::vector<uint64_t>& words);

  std::string_view kernel_;
  std::vector<uint64_t> words_, trailing_words_;
  ir::Signature signature_;
  std::vector<ArrayTraits> traits_;
  std::vector<std::pair<size_t, size_t>> read_only_;  ///< Arrays, with their arguments' numbers.
  std::optional<Place> place_;
};

}  // namespace anytile::runtime
