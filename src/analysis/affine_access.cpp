#include "analysis/affine_access.h"

#include <numeric>

#include "analysis/index_rules.h"
#include "support/support.h"

namespace anytile::analysis {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Predicate;
using ir::Scalar;
using ir::Value;
__extension__ using Wide = __int128;

/// A small expression with shared operands can unfold into a large tree, so the search gives up after this
/// many steps.
constexpr int kMostSteps = 256;

bool keeps_signed_value(const IndexFacts& facts, const Op& op) {
  return op.code == Opcode::ExtI && (op.attrs.flag(Attr::Signed) || facts[op.operands[0]].lowest >= 0);
}

class Matcher {
 public:
  Matcher(const Dataflow& dataflow, const IndexFacts& facts) : dataflow_(dataflow), facts_(facts) {}

  std::optional<AffineAccess> run(const Op& access) {
    const ir::Shape& shape = type(access.operands[0]).shape;
    std::vector<size_t> axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    const Value mask = access_mask(access);
    is_in_small_array_ = facts_[access.operands[0]].is_in_small_array;
    if ((mask && !add_mask({mask, axes})) || !add_pointers({access.operands[0], axes})) return std::nullopt;
    for (const size_t axis : axes)
      if (shape[axis] > 1 && std::ranges::count(match_.terms, std::optional(axis), &Term::axis) != 1)
        return std::nullopt;
    return std::move(match_);
  }

 private:
  using Term = AffineAccess::Term;

  /// A tile, with the axis of the access that each of its axes maps to. For an axis of extent 1, that entry
  /// is meaningless.
  struct Placed {
    Value value;
    std::vector<size_t> axes;
  };

  const ir::Type& type(Value value) const { return dataflow_.function().type(value); }

  bool is_uniform(Value value) const {
    return std::ranges::equal(facts_[value].axes, type(value).shape, std::greater_equal<>(),
                              &AxisFacts::constancy);
  }

  /// The axis of the access along which the tile counts up without wrapping, if it is constant along the
  /// rest.
  std::optional<size_t> counting_axis(const Placed& tile, bool is_signed, bool may_wrap = false) const {
    const ir::Type& own = type(tile.value);
    std::optional<size_t> found;
    for (size_t axis = 0; axis < own.rank(); ++axis) {
      if (facts_[tile.value].axes[axis].constancy >= own.shape[axis]) continue;
      const int64_t run = may_wrap ? facts_[tile.value].axes[axis].contiguity
                                   : unwrapped_run(facts_[tile.value], axis, own, is_signed);
      if (found || run < own.shape[axis]) return std::nullopt;
      found = tile.axes[axis];
    }
    return found;
  }

  /// Maps `axes` back to the operand of a rearrangement. Nothing for a reshape that does more than add or
  /// remove axes of extent 1.
  std::optional<std::vector<size_t>> operand_axes(const Op& op, const std::vector<size_t>& axes) const {
    const ir::Shape &from = type(op.operands[0]).shape, &to = type(op.result()).shape;
    if (op.code == Opcode::Broadcast) return axes;
    std::vector<size_t> result(from.size());
    for (size_t axis = 0, old = 0; axis < to.size(); ++axis) {
      if (op.code == Opcode::Permute) {
        result[op.attrs.integers(Attr::Permutation)[axis]] = axes[axis];
      } else if (to[axis] > 1) {
        while (from[old] == 1) ++old;
        if (from[old] != to[axis]) return std::nullopt;
        result[old++] = axes[axis];
      }
    }
    return result;
  }

  /// Moves `tile` back over rearrangements, and returns the operation that computes it, if any. It stops at
  /// an assumption, whose facts the view would otherwise lose.
  const Op* unwrap(Placed& tile) const {
    const Op* op = nullptr;
    while ((op = dataflow_.definition(tile.value)) && op->family() == ir::Family::Rearrange) {
      std::optional<std::vector<size_t>> axes = operand_axes(*op, tile.axes);
      if (!axes) break;
      tile = {op->operands[0], std::move(*axes)};
    }
    return op;
  }

  bool add_comparison(const Op& op, const std::vector<size_t>& axes) {
    const auto predicate = op.attrs.get<Predicate>(Attr::Predicate);
    if (predicate == Predicate::Equal || predicate == Predicate::NotEqual) return false;
    const bool is_less = predicate == Predicate::Less || predicate == Predicate::LessEqual;
    const Value position = op.operands[is_less ? 0 : 1], limit = op.operands[is_less ? 1 : 0];
    const bool is_signed = op.attrs.flag(Attr::Signed);
    const std::optional<size_t> axis = counting_axis({position, axes}, is_signed);
    if (!is_uniform(limit) || (!axis && !is_uniform(position))) return false;
    match_.bounds.push_back({position, limit, axis, is_signed,
                             predicate == Predicate::LessEqual || predicate == Predicate::GreaterEqual,
                             op.result()});
    return true;
  }

  bool add_mask(Placed mask) {
    if (++steps_ > kMostSteps) return false;
    const Op* op = unwrap(mask);
    if (op && op->code == Opcode::AndI)
      return add_mask({op->operands[0], mask.axes}) && add_mask({op->operands[1], mask.axes});
    if (op && op->code == Opcode::CmpI && add_comparison(*op, mask.axes)) return true;
    match_.conditions.push_back(mask.value);
    return is_uniform(mask.value);
  }

  bool add_pointers(Placed pointers) {
    if (++steps_ > kMostSteps) return false;
    const Op* op = unwrap(pointers);
    if (is_uniform(pointers.value)) {
      match_.base = pointers.value;
      return true;
    }
    if (op && op->code == Opcode::Assume) return add_pointers({op->operands[0], pointers.axes});
    return op && op->code == Opcode::Offset && add_pointers({op->operands[0], pointers.axes}) &&
           add_offsets({op->operands[1], pointers.axes}, {});
  }

  bool is_bounded(Value position) const {
    const Value source = source_of_integers(dataflow_, facts_, position);
    return std::ranges::any_of(match_.bounds, [&](const AffineAccess::Bound& bound) {
      return source_of_integers(dataflow_, facts_, bound.position) == source;
    });
  }

  bool add_offsets(Placed offsets, std::vector<Value> factors, bool may_wrap = false) {
    if (++steps_ > kMostSteps) return false;
    const Op* op = unwrap(offsets);
    const Scalar scalar = type(offsets.value).scalar();
    const bool is_wrapping_harmless = is_in_small_array_ && scalar == Scalar::I32;
    std::optional<size_t> axis = counting_axis(offsets, true);
    if (!axis && is_wrapping_harmless) {
      axis = counting_axis(offsets, true, true);
      may_wrap |= axis.has_value();
    }
    const bool is_term = axis || is_uniform(offsets.value);
    const bool is_sum_or_product = op && (op->code == Opcode::AddI || op->code == Opcode::MulI);
    const bool is_exact =
        is_sum_or_product && (scalar == Scalar::I64 || never_wraps(dataflow_.function(), facts_, *op));
    // A position that the mask tests is not split into terms, so that its limit can become the view's extent.
    const bool splits = is_term ? is_exact && !is_bounded(offsets.value)
                                : is_exact || (is_sum_or_product && is_wrapping_harmless);
    may_wrap |= splits && !is_exact;
    if (splits && op->code == Opcode::AddI)
      return add_offsets({op->operands[0], offsets.axes}, factors, may_wrap) &&
             add_offsets({op->operands[1], offsets.axes}, factors, may_wrap);
    if (splits) {
      const size_t factor = is_uniform(op->operands[1]) ? 1 : 0;
      factors.push_back(op->operands[factor]);
      return is_uniform(factors.back()) &&
             add_offsets({op->operands[1 - factor], offsets.axes}, factors, may_wrap);
    }
    if (!is_term)
      return op && (keeps_signed_value(facts_, *op) || op->code == Opcode::Assume) &&
             add_offsets({op->operands[0], offsets.axes}, factors, may_wrap);
    match_.terms.push_back({offsets.value, axis, std::move(factors), may_wrap});
    return true;
  }

  const Dataflow& dataflow_;
  const IndexFacts& facts_;
  AffineAccess match_;
  int steps_ = 0;
  bool is_in_small_array_ = false;
};

}  // namespace

std::optional<AffineAccess> match_affine_access(const Dataflow& dataflow, const IndexFacts& facts,
                                                const Op& access) {
  return Matcher(dataflow, facts).run(access);
}

Value source_of_integers(const Dataflow& dataflow, const IndexFacts& facts, Value value) {
  const Op* op = nullptr;
  while ((op = dataflow.definition(value)) &&
         (op->family() == ir::Family::Rearrange || keeps_signed_value(facts, *op)))
    value = op->operands[0];
  return value;
}

bool never_wraps(const ir::Function& function, const IndexFacts& facts, const Op& op) {
  const TileFacts &a = facts[op.operands[0]], &b = facts[op.operands[1]];
  const TileFacts whole = unknown_facts(function.type(op.result()));
  for (const Wide x : {a.lowest, a.highest})
    for (const Wide y : {b.lowest, b.highest})
      if (const Wide z = op.code == Opcode::AddI ? x + y : x * y; z < whole.lowest || z > whole.highest)
        return false;
  return true;
}

}  // namespace anytile::analysis
