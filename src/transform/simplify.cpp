#include <map>

#include "ir/arithmetic.h"
#include "ir/neutral_elements.h"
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
      skip_exact_widening(op);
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

  /// Smaller floats are left alone, because converting to their own type would saturate an infinity.
  void skip_exact_widening(Op& op) const {
    const Op* inner = op.code == Opcode::FToF ? definitions_[op.operands[0]] : nullptr;
    if (!inner || inner->code != Opcode::FToF || type(inner->result()).scalar() != ir::Scalar::F32) return;
    const ir::Scalar first = type(inner->operands[0]).scalar();
    if (ir::byte_size(first) != 2 && first != ir::Scalar::TF32) return;
    op.operands = inner->operands;
    if (first == type(op.result()).scalar())
      std::tie(op.code, op.attrs) = std::pair(Opcode::Bitcast, ir::Attributes{});
  }

  void fold(Op& op) const {
    if (!op.is_arithmetic() && op.family() != ir::Family::Rearrange) return;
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
    const auto constant = [&](size_t operand) { return splat(op.operands[operand]); };
    if (const auto kept = ir::unchanged_operand(op.code, type(op.result()).scalar(), constant))
      return op.operands[*kept];
    switch (op.code) {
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
