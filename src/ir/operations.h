// What each operation looks like. The reader, printer, parser and verifier all work from this table.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/attributes.h"

namespace anytile::ir {

enum class Opcode : uint8_t {
#define OP(enumerator, ...) enumerator,
#include "ir/operations.def"
};

/// A kernel passes through these forms on its way to a GPU. Each has the operations of the tile IR that still
/// make sense for it, and the section of gpu_operations.def that names it.
enum class Level : uint8_t { Tile, Scheduled, Thread };

/// Whether no kernel that a user gives can have it.
constexpr bool is_gpu_operation(Opcode code) { return code > Opcode::Print; }

/// Operations of one family share a type rule and are treated alike by the passes.
enum class Family : uint8_t {
  // Element i of the result depends on element i of each operand alone.
  Float,
  Integer,
  IntegerPower,
  Compare,
  Convert,
  Select,
  Offset,
  Assembly,  ///< Only an NVIDIA GPU knows its meaning.
  Assume,

  Rearrange,  ///< Each element of the result is some element of the operand.
  Pure,
  Read,
  Write,
  Effect,
  Control,
  Terminator,
};

/// One part of an operation's encoding.
///
/// In `Op::operands` the single operands come first, absent ones as empty values, and the lists
/// follow. So `store_view` has (tile, view, token, indices...).
struct Field {
  enum class Kind : uint8_t {
    Result,   ///< One type.
    Results,  ///< A count and that many types.
    Flags,    ///< A word with one bit for each later Flag or optional field.
    Flag,     ///< A bit of that word.
    Byte,     ///< An enumerator or boolean.
    Integer,
    Int32s,
    Bools,
    Text,
    Values,  ///< An index into the table of constants.
    Identities,
    Assumption,
    Hints,
    Global,  ///< No bytes: the count, alignment and values of the global that Text names.
    Operand,
    Token,         ///< The optional operand that orders this operation after others.
    OperandCount,  ///< How many operands follow, for Rest.
    Rest,
    List,  ///< A count and that many operands.
    Regions,
  };

  Kind kind;
  Attr attr = {};
  bool optional = false;
  int since = 1;  ///< The first 13.x bytecode that has this field.
  size_t count = 0;
};

struct OpInfo {
  Opcode code;
  std::string_view name;
  uint64_t bytecode;
  Family family;
  std::vector<Field> fields;

  size_t count(Field::Kind kind) const;
  size_t single_operands() const { return count(Field::Kind::Operand) + count(Field::Kind::Token); }
  bool has_operand_list() const { return count(Field::Kind::List) + count(Field::Kind::Rest) > 0; }
  size_t regions() const { return fields.back().kind == Field::Kind::Regions ? fields.back().count : 0; }
  bool accepts(Attr attr) const;
};

const OpInfo& info(Opcode code);
const OpInfo* operation_named(std::string_view name);
const OpInfo* operation_with_bytecode(uint64_t bytecode);

}  // namespace anytile::ir
