#include <map>

#include "ir/arithmetic.h"
#include "support/support.h"
#include "transform/passes.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// Rewrites in place and leaves what it replaces to remove_dead_code, so operations never move.
class Simplifier {
 public:
  explicit Simplifier(ir::Function& function)
      : function_(function), definitions_(function), replacements_(function) {}

  void simplify(ir::Block& block) {
    std::vector<Available::iterator> added;
    for (Op& op : block.ops) {
      for (Value& operand : op.operands)
        if (operand && replacements_[operand]) operand = replacements_[operand];
      for (ir::Block& region : op.regions) simplify(region);
      if (op.family() > ir::Family::Pure || !op.regions.empty() || op.results.empty()) continue;
      merge_rearrangements(op);
      fold(op);
      square_by_multiplying(op);
      definitions_[op.result()] = &op;
      if (const Value same = identity(op)) {
        replacements_[op.result()] = same;
      } else if (const Op* twin = find_twin(op)) {
        for (size_t i = 0; i < op.results.size(); ++i) replacements_[op.results[i]] = twin->results[i];
      } else {
        added.push_back(available_.emplace(std::pair(op.code, op.operands), &op));
      }
    }
    for (const auto entry : added) available_.erase(entry);
  }

 private:
  using Available = std::multimap<std::pair<Opcode, std::vector<Value>>, const Op*>;

  const ir::Type& type(Value value) const { return function_.type(value); }

  std::optional<uint64_t> splat(Value value) const {
    const Op* op = definitions_[value];
    if (!op || op->code != Opcode::Constant || op->attrs.integers(Attr::Values).size() != 1)
      return std::nullopt;
    return op->attrs.integers(Attr::Values)[0];
  }

  const Op* find_twin(const Op& op) const {
    const auto same_type = [&](Value a, Value b) { return type(a) == type(b); };
    const auto [first, last] = available_.equal_range({op.code, op.operands});
    for (auto entry = first; entry != last; ++entry)
      if (entry->second->attrs == op.attrs &&
          std::ranges::equal(entry->second->results, op.results, same_type))
        return entry->second;
    return nullptr;
  }

  void merge_rearrangements(Op& op) const {
    if (op.family() != ir::Family::Rearrange) return;
    const Op* inner = definitions_[op.operands[0]];
    if (!inner || inner->code != op.code) return;
    op.operands = inner->operands;
    if (op.code != Opcode::Permute) return;
    ir::Integers order = op.attrs.integers(Attr::Permutation);
    for (int64_t& axis : order) axis = inner->attrs.integers(Attr::Permutation)[axis];
    op.attrs.set(Attr::Permutation, std::move(order));
  }

  void fold(Op& op) const {
    if (!op.is_elementwise() && op.family() != ir::Family::Rearrange) return;
    if (type(op.result()).element.is_pointer) return;
    std::array<uint64_t, 3> operands{};
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<uint64_t> bits = splat(op.operands[i]);
      if (!bits) return;
      operands[i] = *bits;
    }
    const uint64_t bits = op.is_elementwise() ? ir::Arithmetic(function_, op)(operands) : operands[0];
    op = {Opcode::Constant, {}, op.results, {{Attr::Values, ir::Integers{static_cast<int64_t>(bits)}}}, {},
          op.location};
  }

  /// x * x is the correctly rounded square, and takes one instruction rather than dozens.
  void square_by_multiplying(Op& op) const {
    if (op.code != Opcode::Pow && op.code != Opcode::PowI) return;
    const uint64_t two = op.code == Opcode::PowI ? 2 : ir::encode_float(type(op.result()).scalar(), 2);
    if (splat(op.operands[1]) != two) return;
    op.code = Opcode::MulF;
    op.operands[1] = op.operands[0];
  }

  /// The operand that `op` gives back unchanged, if any. Floats have none: x + 0 is not x for -0.
  Value identity(const Op& op) const {
    const auto other_than = [&](uint64_t neutral, bool commutes) {
      if (splat(op.operands[1]) == neutral) return op.operands[0];
      return commutes && splat(op.operands[0]) == neutral ? op.operands[1] : Value{};
    };
    switch (op.code) {
      case Opcode::AddI:
      case Opcode::OrI:
      case Opcode::XorI: return other_than(0, true);
      case Opcode::SubI:
      case Opcode::ShlI:
      case Opcode::ShrI:
      case Opcode::Offset: return other_than(0, false);
      case Opcode::MulI: return other_than(1, true);
      case Opcode::DivI: return type(op.result()).scalar() == ir::Scalar::I1 ? Value{} : other_than(1, false);
      case Opcode::AndI: return other_than(low_bits(ir::bit_width(type(op.result()).scalar())), true);
      case Opcode::Select: {
        const std::optional<uint64_t> condition = splat(op.operands[0]);
        return condition ? op.operands[*condition ? 1 : 2] : Value{};
      }
      case Opcode::Permute:
        return std::ranges::is_sorted(op.attrs.integers(Attr::Permutation)) ? op.operands[0] : Value{};
      case Opcode::Reshape:
      case Opcode::Broadcast:
      case Opcode::Bitcast: return type(op.operands[0]) == type(op.result()) ? op.operands[0] : Value{};
      default: return {};
    }
  }

  ir::Function& function_;
  ir::ValueMap<const Op*> definitions_;
  ir::ValueMap<Value> replacements_;
  Available available_;  ///< The pure operations that dominate the current one.
};

}  // namespace

void simplify(ir::Function& function) { Simplifier(function).simplify(function.body); }

}  // namespace anytile::transform
