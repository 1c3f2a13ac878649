#pragma once

#include "frontend/bytecode/encoder.h"
#include "frontend/bytecode/tags.h"
#include "ir/function.h"

namespace anytile::bytecode {

/// Gathers what functions refer to by index, and makes the file. It is the inverse of `Tables`.
class TableWriter {
 public:
  explicit TableWriter(int minor_version) : minor_version_(minor_version) {}

  int minor_version() const { return minor_version_; }

  uint64_t string(const std::string& text) { return strings_.index_of(text); }
  uint64_t scalar(ir::Scalar scalar) { return type(Encoder().varint(ir::tag_of(scalar))); }
  uint64_t type(const ir::Type& type);
  uint64_t function_type(const ir::Function& function);
  uint64_t constant(ir::Scalar scalar, const ir::Integers& values);
  /// From the attributes of a `get_global`.
  void define_global(ir::Scalar scalar, const ir::Attributes& attrs);

  /// Returns the function's number. Then call `add_location` for each of its operations in order.
  uint64_t begin_debug_function(const ir::Function& function);
  void add_location(const ir::Location& location);

  std::string file(const Encoder& functions) const;

 private:
  uint64_t type(const Encoder& entry) { return types_.index_of(entry.bytes()); }
  uint64_t element(ir::Element element);
  uint64_t tensor_view(const ir::Type& view);
  uint64_t partition_view(const ir::Type& view);
  uint64_t debug_attribute(const Encoder& entry) { return debug_attributes_.index_of(entry.bytes()) + 1; }

  int minor_version_;
  Table strings_, types_, constants_, debug_attributes_;
  std::map<std::string, std::string> globals_;  ///< By name.
  std::vector<uint64_t> first_debug_index_, debug_indices_;
  uint64_t subprogram_ = 0;
};

/// tf32 has 32 bits in the IR and 19 in bytecode.
inline uint64_t written_bits(ir::Scalar scalar, uint64_t bits) {
  return scalar == ir::Scalar::TF32 ? bits >> 13 : bits;
}

}  // namespace anytile::bytecode
