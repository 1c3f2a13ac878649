#include "ir/operations.h"

#include <algorithm>

namespace anytile::ir {
namespace {

using Kind = Field::Kind;

constexpr uint64_t kNoBytecode = ~uint64_t{0};

constexpr Field kResult{Kind::Result};
constexpr Field kResults{Kind::Results};
constexpr Field kFlags{Kind::Flags};
constexpr Field kText{Kind::Text, Attr::Text};
constexpr Field kValues{Kind::Values, Attr::Values};
constexpr Field kIdentities{Kind::Identities, Attr::Identities};
constexpr Field kAssumption{Kind::Assumption};
constexpr Field kHints{Kind::Hints, Attr::Hints};
constexpr Field kGlobal{Kind::Global};
constexpr Field kOperand{Kind::Operand};
constexpr Field kMaybeOperand{Kind::Operand, {}, true};
constexpr Field kToken{Kind::Token, {}, true};
constexpr Field kOperandCount{Kind::OperandCount};
constexpr Field kRest{Kind::Rest};
constexpr Field kList{Kind::List};

constexpr Field flag(Attr attr) { return {Kind::Flag, attr}; }
constexpr Field byte(Attr attr) { return {Kind::Byte, attr}; }
constexpr Field integer(Attr attr) { return {Kind::Integer, attr}; }
constexpr Field int32s(Attr attr) { return {Kind::Int32s, attr}; }
constexpr Field bools(Attr attr) { return {Kind::Bools, attr}; }
constexpr Field regions(size_t count) { return {.kind = Kind::Regions, .count = count}; }
constexpr Field maybe(Field field) { return {field.kind, field.attr, true}; }
constexpr Field since(int minor, Field field) { return {field.kind, field.attr, field.optional, minor}; }

const std::vector<OpInfo>& operation_table() {
  static const std::vector<OpInfo> entries{
#define OP(enumerator, name, bytecode, family, ...) \
  {Opcode::enumerator, name, bytecode, Family::family, {__VA_ARGS__}},
#include "ir/operations.def"
  };
  return entries;
}

}  // namespace

size_t OpInfo::count(Kind kind) const { return std::ranges::count(fields, kind, &Field::kind); }

bool OpInfo::accepts(Attr attr) const {
  if (count(Kind::Assumption))
    return attr == Attr::DivisibleBy || attr == Attr::Every || attr == Attr::Along || attr == Attr::Lower ||
           attr == Attr::Upper || attr == Attr::InSmallArray;
  if (attr == Attr::OnDevice) return code == Opcode::Print || code == Opcode::Assert;
  if (attr == Attr::Spins) return code == Opcode::AtomicRmw;
  if (count(Kind::Global) && (attr == Attr::Count || attr == Attr::Alignment || attr == Attr::Values))
    return true;
  return std::ranges::any_of(fields, [&](const Field& field) {
    return field.kind >= Kind::Flag && field.kind <= Kind::Hints && field.attr == attr;
  });
}

const OpInfo& info(Opcode code) { return operation_table()[static_cast<size_t>(code)]; }

const OpInfo* operation_named(std::string_view name) {
  const auto found = std::ranges::find(operation_table(), name, &OpInfo::name);
  return found == operation_table().end() ? nullptr : &*found;
}

const OpInfo* operation_with_bytecode(uint64_t bytecode) {
  const auto found = std::ranges::find(operation_table(), bytecode, &OpInfo::bytecode);
  return found == operation_table().end() || is_gpu_operation(found->code) ? nullptr : &*found;
}

}  // namespace anytile::ir
