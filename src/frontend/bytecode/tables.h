#pragma once

#include <map>

#include "frontend/bytecode/cursor.h"
#include "frontend/bytecode/tags.h"
#include "ir/allowance.h"
#include "ir/function.h"

namespace anytile::bytecode {

/// The header and the sections of a file, which its functions refer to by index.
class Tables {
 public:
  /// `allowance` is charged for the memory of the tables, and of each copy that is taken from them.
  Tables(std::string_view file, ir::Allowance& allowance);

  /// The x of version 13.x.
  int minor_version() const { return minor_version_; }
  Cursor functions() const { return functions_; }

  std::string string(uint64_t index) const;
  ir::Type type(uint64_t index) const;
  std::vector<ir::Type> parameter_types(uint64_t function_type) const;
  /// The bit patterns of a constant of type `tile`.
  ir::Integers constant(uint64_t index, const ir::Type& tile) const;
  /// The attributes of a `get_global` of this name.
  ir::Attributes global(const std::string& name) const;
  /// Position 0 is the function itself; its operations follow in the order of the file.
  ir::Location location(uint64_t function, size_t position) const;

 private:
  struct Global {
    uint64_t type, values, alignment;
  };

  std::vector<uint64_t> read_numbers(Cursor& in, int bytes) const;
  std::vector<std::string_view> read_table(Cursor in, int offset_bytes) const;
  void read_debug_section(Cursor in);
  void read_globals(Cursor in);
  ir::Type read_type(uint64_t index, int depth) const;
  ir::Type read_partition_view(Cursor in, uint64_t tag, int depth) const;
  void append_location(uint64_t attribute, ir::Location& location, int& budget) const;

  ir::Allowance& allowance_;
  int minor_version_ = 0;
  Cursor functions_;
  std::map<std::string, Global> globals_;
  std::vector<std::string_view> strings_, types_, constants_, debug_attributes_;
  std::vector<uint64_t> first_debug_index_, debug_indices_;
};

/// tf32 has 19 bits in bytecode and 32 in the IR.
inline int64_t stored_bits(ir::Scalar scalar, uint64_t bits) {
  return static_cast<int64_t>((scalar == ir::Scalar::TF32 ? bits << 13 : bits) &
                              low_bits(ir::bit_width(scalar)));
}

}  // namespace anytile::bytecode
