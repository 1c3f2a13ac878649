#include "analysis/index_facts.h"

#include "support/support.h"

namespace anytile::analysis {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Value;
__extension__ using Wide = __int128;

/// Stands for the divisibility of zero, and is small enough to multiply by itself.
constexpr int64_t kMaxDivisibility = int64_t{1} << 30;

int64_t divisibility_of(int64_t n) { return int64_t{1} << exponent_of(n | kMaxDivisibility); }

TileFacts unknown(const ir::Type& type) {
  TileFacts facts{std::vector<AxisFacts>(type.rank())};
  if (type.element.is_pointer) {
    facts.step = facts.divisibility = ir::byte_size(type.scalar());
  } else {
    facts.highest = static_cast<int64_t>(low_bits(ir::bit_width(type.scalar()) - 1));
    facts.lowest = -facts.highest - 1;
  }
  return facts;
}

/// Narrows the type's own range to [lowest, highest], unless that means wrapping.
void set_range(TileFacts& facts, Wide lowest, Wide highest) {
  if (lowest < facts.lowest || highest > facts.highest) return;
  facts.lowest = static_cast<int64_t>(lowest);
  facts.highest = static_cast<int64_t>(highest);
}

/// Lets each fact strengthen the others.
void close(TileFacts& facts) {
  for (size_t axis = 0; axis < facts.axes.size(); ++axis)
    facts.divisibility = std::max(facts.divisibility, facts.divisibility_at(axis, 1));
  facts.divisibility = std::min(facts.divisibility, kMaxDivisibility);
  for (AxisFacts& axis : facts.axes) {
    axis.divisibility = std::clamp(axis.divisibility, facts.divisibility, kMaxDivisibility);
    axis.convexity = std::max(axis.convexity, axis.constancy);
  }
}

/// The longest runs along `axis` that are contiguous without wrapping, as signed or unsigned.
int64_t unwrapped_run(const TileFacts& facts, size_t axis, const ir::Type& type, bool is_signed) {
  const AxisFacts& along = facts.axes[axis];
  const TileFacts whole = unknown(type);
  const bool cannot_wrap =
      is_signed ? facts.lowest > whole.lowest || facts.highest < whole.highest : facts.lowest >= 0;
  const int64_t half_range = int64_t{1} << std::min(ir::bit_width(type.scalar()) - 1, 30);
  return std::min({along.contiguity, cannot_wrap ? along.contiguity : along.divisibility, half_range});
}

class Analysis {
 public:
  Analysis(const ir::Function& function, ir::ValueMap<TileFacts>& facts)
      : function_(function), facts_(facts) {}

  void visit(const ir::Op& op) {
    if (op.code == Opcode::For) {
      facts_[op.body().arguments[0]].divisibility =
          std::min(operand(op, 0).divisibility, operand(op, 2).divisibility);
    } else if (op.code == Opcode::BlockId || op.code == Opcode::GridSize) {
      for (const Value result : op.results) facts_[result].lowest = 0;
    } else if (op.results.size() == 1 && function_.type(op.result()).is_tile()) {
      TileFacts& result = facts_[op.result()];
      if (op.is_elementwise()) visit_elementwise(op, result);
      if (op.family() == ir::Family::Rearrange) visit_rearrangement(op, result);
      if (op.code == Opcode::Constant) visit_constant(op, result);
      if (op.code == Opcode::Iota) {
        const int64_t length = function_.type(op.result()).size();
        result.axes[0] = {length, kMaxDivisibility};
        set_range(result, 0, length - 1);
      }
      close(result);
    }
  }

 private:
  const TileFacts& operand(const ir::Op& op, size_t i) const { return facts_[op.operands[i]]; }

  void visit_constant(const ir::Op& op, TileFacts& result) const {
    const ir::Type& type = function_.type(op.result());
    const ir::Integers& values = op.attrs.integers(Attr::Values);
    if (values.size() != 1) return;
    for (size_t axis = 0; axis < type.rank(); ++axis) result.axes[axis].constancy = type.shape[axis];
    if (!type.element.is_integer()) return;
    result.lowest = result.highest = sign_extend(values[0], ir::bit_width(type.scalar()));
    result.divisibility = divisibility_of(result.lowest);
  }

  void visit_rearrangement(const ir::Op& op, TileFacts& result) const {
    const TileFacts& source = operand(op, 0);
    const ir::Shape &from = function_.type(op.operands[0]).shape, &to = function_.type(op.result()).shape;
    const ir::Shape from_strides = ir::row_major_strides(from), to_strides = ir::row_major_strides(to);
    result = source;
    result.axes.assign(to.size(), {});
    for (size_t axis = 0; axis < to.size(); ++axis) {
      AxisFacts& along = result.axes[axis];
      if (op.code == Opcode::Permute) {
        along = source.axes[op.attrs.integers(Attr::Permutation)[axis]];
      } else if (op.code == Opcode::Broadcast) {
        along = from[axis] == to[axis] ? source.axes[axis] : AxisFacts{.constancy = to[axis]};
      } else {
        // A reshaped axis inherits from the one that starts at the same place in row-major order.
        for (size_t old = 0; old < from.size(); ++old) {
          if (from[old] == 1 || from_strides[old] != to_strides[axis]) continue;
          const AxisFacts& known = source.axes[old];
          const int64_t run = std::min(known.contiguity, to[axis]);
          along = {run, source.divisibility_at(old, run), std::min(known.constancy, to[axis]),
                   std::min(known.convexity, to[axis])};
        }
      }
    }
  }

  /// The facts of `value` once it is extended to a wider type, but for its range.
  TileFacts widened(Value value, bool is_signed) const {
    TileFacts facts = facts_[value];
    for (size_t axis = 0; axis < facts.axes.size(); ++axis) {
      const int64_t run = unwrapped_run(facts_[value], axis, function_.type(value), is_signed);
      facts.axes[axis].divisibility = facts.divisibility_at(axis, run);
      facts.axes[axis].contiguity = run;
    }
    return facts;
  }

  /// `a + scale * b`, or `a - b`.
  static void visit_sum(const TileFacts& a, const TileFacts& b, bool subtracts, TileFacts& result) {
    result.divisibility = std::min(a.divisibility, b.divisibility * a.step);
    for (size_t axis = 0; axis < result.axes.size(); ++axis) {
      const AxisFacts &x = a.axes[axis], &y = b.axes[axis];
      const int64_t run =
          std::max(std::min(x.contiguity, y.constancy), subtracts ? 1 : std::min(x.constancy, y.contiguity));
      result.axes[axis].contiguity = run;
      result.axes[axis].divisibility =
          std::min(a.divisibility_at(axis, run), b.divisibility_at(axis, run) * a.step);
    }
  }

  void visit_comparison(const ir::Op& op, TileFacts& result) const {
    using ir::Predicate;
    const auto predicate = op.attrs.get<Predicate>(Attr::Predicate);
    if (predicate == Predicate::NotEqual) return;
    for (const size_t side : {0, 1}) {
      const TileFacts &rising = operand(op, side), &bound = operand(op, 1 - side);
      // `rising < bound` changes between two multiples of the bound's divisor; `<=` one element later.
      const bool changes_at_bound =
          side == 0 ? predicate == Predicate::Less || predicate == Predicate::GreaterEqual
                    : predicate == Predicate::Greater || predicate == Predicate::LessEqual;
      for (size_t axis = 0; axis < result.axes.size(); ++axis) {
        AxisFacts& along = result.axes[axis];
        const int64_t run =
            std::min(unwrapped_run(rising, axis, function_.type(op.operands[0]), op.attrs.flag(Attr::Signed)),
                     bound.axes[axis].constancy);
        along.convexity = std::max(along.convexity, run);
        if (changes_at_bound)
          along.constancy =
              std::max(along.constancy, std::min({run, rising.axes[axis].divisibility, bound.divisibility}));
      }
    }
  }

  static void visit_assumption(const ir::Attributes& attrs, TileFacts& result) {
    if (attrs.has(Attr::DivisibleBy) && !attrs.has(Attr::Every))
      result.divisibility = std::max(result.divisibility, divisibility_of(attrs.get(Attr::DivisibleBy)));
    if (attrs.has(Attr::Lower)) result.lowest = std::max(result.lowest, attrs.get(Attr::Lower));
    if (attrs.has(Attr::Upper)) result.highest = std::min(result.highest, attrs.get(Attr::Upper));
  }

  void visit_elementwise(const ir::Op& op, TileFacts& result) const {
    const TileFacts& a = operand(op, 0);
    const TileFacts& b = facts_[op.operands.back()];
    for (size_t axis = 0; axis < result.axes.size(); ++axis) {
      int64_t& constancy = result.axes[axis].constancy = a.axes[axis].constancy;
      for (const Value value : op.operands)
        constancy = std::min(constancy, facts_[value].axes[axis].constancy);
    }
    switch (op.code) {
      case Opcode::Assume: result = a; return visit_assumption(op.attrs, result);
      case Opcode::AddI:
        visit_sum(a, b, false, result);
        return set_range(result, Wide{a.lowest} + b.lowest, Wide{a.highest} + b.highest);
      case Opcode::SubI:
        visit_sum(a, b, true, result);
        return set_range(result, Wide{a.lowest} - b.highest, Wide{a.highest} - b.lowest);
      case Opcode::Offset: return visit_sum(a, widened(op.operands[1], true), false, result);
      case Opcode::MulI: {
        result.divisibility = a.divisibility * b.divisibility;
        const auto [lowest, highest] = std::minmax({Wide{a.lowest} * b.lowest, Wide{a.lowest} * b.highest,
                                                    Wide{a.highest} * b.lowest, Wide{a.highest} * b.highest});
        return set_range(result, lowest, highest);
      }
      case Opcode::ExtI:
        result.axes = widened(op.operands[0], op.attrs.flag(Attr::Signed)).axes;
        [[fallthrough]];
      case Opcode::TruncI:
        result.divisibility = a.divisibility;
        if (op.attrs.flag(Attr::Signed) || a.lowest >= 0) set_range(result, a.lowest, a.highest);
        return;
      case Opcode::CmpI: return visit_comparison(op, result);
      case Opcode::AndI:
        for (size_t axis = 0; axis < result.axes.size(); ++axis)
          result.axes[axis].convexity = std::min(a.axes[axis].convexity, b.axes[axis].convexity);
        return;
      default: return;
    }
  }

  const ir::Function& function_;
  ir::ValueMap<TileFacts>& facts_;
};

}  // namespace

int64_t TileFacts::divisibility_at(size_t axis, int64_t run) const {
  const AxisFacts& along = axes[axis];
  return std::max(divisibility,
                  run >= along.contiguity ? along.divisibility : std::min(along.divisibility, run * step));
}

IndexFacts::IndexFacts(const ir::Function& function) : facts_(function) {
  for (uint32_t id = 0; id < function.types.size(); ++id) close(facts_[{id}] = unknown(function.types[id]));
  Analysis analysis(function, facts_);
  ir::walk(function.body, [&](const ir::Op& op) { analysis.visit(op); });
}

int64_t IndexFacts::divisibility(Dimension dimension) const {
  return dimension.value ? facts_[dimension.value].divisibility : divisibility_of(dimension.constant);
}

}  // namespace anytile::analysis
