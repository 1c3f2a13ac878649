#include "analysis/index_rules.h"

#include "analysis/intervals.h"
#include "ir/arithmetic.h"
#include "support/support.h"

namespace anytile::analysis {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Predicate;
using ir::Rounding;
using ir::Value;
__extension__ using Wide = __int128;

/// Stands for the divisibility of zero, and is small enough to multiply by itself.
constexpr int kMaxDivisibilityBits = 30;
constexpr int64_t kMaxDivisibility = int64_t{1} << kMaxDivisibilityBits;

struct Range {
  Wide lowest, highest;
};

/// Narrows the type's own range to [lowest, highest], unless that means wrapping.
void set_range(TileFacts& facts, Wide lowest, Wide highest) {
  if (lowest < facts.lowest || highest > facts.highest || lowest > highest) return;
  facts.lowest = static_cast<int64_t>(lowest);
  facts.highest = static_cast<int64_t>(highest);
}

bool is_known(const TileFacts& facts) { return facts.lowest == facts.highest; }

/// The facts along `axis`, for runs of at most `length` elements.
AxisFacts shortened(const TileFacts& facts, size_t axis, int64_t length) {
  const AxisFacts& along = facts.axes[axis];
  const int64_t run = std::min(along.contiguity, length);
  return {run, facts.divisibility_at(axis, run), std::min(along.constancy, length),
          std::min(along.convexity, length)};
}

/// The longest runs along `axis` that are contiguous and start at a multiple of their length. Within one,
/// only the low bits change.
int64_t aligned_run(const TileFacts& facts, size_t axis, int width) {
  const int64_t half_range = int64_t{1} << std::min(width - 1, kMaxDivisibilityBits);
  return std::min({facts.axes[axis].contiguity, facts.axes[axis].divisibility, half_range});
}

/// Infers the facts of one result, starting from none.
class Rule {
 public:
  Rule(const Dataflow& dataflow, const ir::ValueMap<TileFacts>& facts, const Op& op, TileFacts& result)
      : dataflow_(dataflow), facts_(facts), op_(op), result_(result) {}

  void apply(size_t index) {
    if (op_.is_elementwise()) return visit_elementwise();
    switch (op_.code) {
      case Opcode::BlockId:
      case Opcode::GridSize: result_.lowest = 0; return;
      case Opcode::IndexSpaceShape: return visit_tile_count(index);
      case Opcode::Constant: return visit_constant();
      case Opcode::Iota:
        result_.axes[0] = {type(op_.result()).size(), kMaxDivisibility};
        return set_range(result_, 0, type(op_.result()).size() - 1);
      case Opcode::Reshape:
      case Opcode::Broadcast:
      case Opcode::Permute:
      case Opcode::Extract: return visit_rearrangement();
      case Opcode::Cat: result_ = join(operand(0), operand(1)); return;
      default: return;
    }
  }

 private:
  const ir::Type& type(Value value) const { return dataflow_.function().type(value); }
  const TileFacts& operand(size_t i) const { return facts_[op_.operands[i]]; }
  size_t rank() const { return result_.axes.size(); }
  /// The width of the integers that the operation works on. It asks the last operand, since a select's first
  /// is the condition.
  int width() const { return ir::bit_width(type(op_.operands.back()).scalar()); }
  bool is_signed() const { return op_.attrs.flag(Attr::Signed); }

  const Op* defined_by(Value value, Opcode code) const {
    const Op* op = dataflow_.definition(value);
    return op && op->code == code ? op : nullptr;
  }

  void visit_constant() {
    const ir::Type& tile = type(op_.result());
    const ir::Integers& values = op_.attrs.integers(Attr::Values);
    if (values.size() != 1) return;
    for (size_t axis = 0; axis < rank(); ++axis) result_.axes[axis].constancy = tile.shape[axis];
    if (tile.element.is_integer())
      result_.lowest = result_.highest = sign_extend(values[0], ir::bit_width(tile.scalar()));
  }

  /// A view has few enough tiles that the position of one does not overflow.
  void visit_tile_count(size_t axis) {
    const Op* partition = defined_by(op_.operands[0], Opcode::MakePartitionView);
    if (!partition || !defined_by(partition->operands[0], Opcode::MakeTensorView)) return;
    const ViewAxis along = resolve_view(dataflow_, op_.operands[0]).axes[axis];
    Range extent{along.extent.constant, along.extent.constant};
    if (along.extent.value) extent = {facts_[along.extent.value].lowest, facts_[along.extent.value].highest};
    if (extent.lowest >= 0)
      set_range(result_, extent.lowest / along.step, (extent.highest + along.step - 1) / along.step);
  }

  void visit_rearrangement() {
    const TileFacts& source = operand(0);
    const ir::Shape &from = type(op_.operands[0]).shape, &to = type(op_.result()).shape;
    const ir::Shape from_strides = ir::row_major_strides(from), to_strides = ir::row_major_strides(to);
    result_ = source;
    result_.axes.assign(to.size(), {});
    for (size_t axis = 0; axis < to.size(); ++axis) {
      AxisFacts& along = result_.axes[axis];
      if (op_.code == Opcode::Permute) {
        along = source.axes[op_.attrs.integers(Attr::Permutation)[axis]];
      } else if (op_.code == Opcode::Broadcast) {
        along = from[axis] == to[axis] ? source.axes[axis] : AxisFacts{.constancy = to[axis]};
      } else if (op_.code == Opcode::Extract) {
        along = shortened(source, axis, to[axis]);
      } else {
        // A reshaped axis inherits from the one that starts at the same place in row-major order.
        for (size_t old = 0; old < from.size(); ++old)
          if (from[old] > 1 && from_strides[old] == to_strides[axis])
            along = shortened(source, old, to[axis]);
      }
    }
  }

  /// The facts of `value`, other than its range, once it is extended to a wider type.
  TileFacts extended(Value value, bool as_signed) const {
    TileFacts facts = facts_[value];
    for (size_t axis = 0; axis < facts.axes.size(); ++axis) {
      const int64_t run = unwrapped_run(facts_[value], axis, type(value), as_signed);
      facts.axes[axis].divisibility = facts.divisibility_at(axis, run);
      facts.axes[axis].contiguity = run;
    }
    return facts;
  }

  /// `a + scale * b`, or `a - b`.
  void visit_sum(const TileFacts& a, const TileFacts& b, bool subtracts) {
    result_.divisibility = std::min(a.divisibility, b.divisibility * a.step);
    for (size_t axis = 0; axis < rank(); ++axis) {
      const AxisFacts &x = a.axes[axis], &y = b.axes[axis];
      const int64_t run =
          std::max(std::min(x.contiguity, y.constancy), subtracts ? 1 : std::min(x.constancy, y.contiguity));
      result_.axes[axis].contiguity = run;
      result_.axes[axis].divisibility =
          std::min(a.divisibility_at(axis, run), b.divisibility_at(axis, run) * a.step);
    }
  }

  /// Whether an operand is surely not negative, as the operation reads it.
  bool is_natural(size_t i) const { return !is_signed() || operand(i).lowest >= 0; }

  /// The runs along `axis` in which only the low bits of `x` change, while `y` stays one multiple of the
  /// run's length. No multiple of `y` lies inside such a run, after its first element.
  int64_t run_between_multiples(const TileFacts& x, const TileFacts& y, size_t axis) const {
    return std::min({aligned_run(x, axis, width()), y.divisibility, y.axes[axis].constancy});
  }

  /// Records that the result is contiguous wherever `x` is, between multiples of `y`.
  void count_between_multiples(const TileFacts& x, const TileFacts& y) {
    for (size_t axis = 0; axis < rank(); ++axis) {
      AxisFacts& along = result_.axes[axis];
      if (const int64_t run = run_between_multiples(x, y, axis); run > along.contiguity)
        along = {run, std::min(x.divisibility_at(axis, run), y.divisibility)};
    }
  }

  void raise_constancy(size_t axis, int64_t run) {
    result_.axes[axis].constancy = std::max(result_.axes[axis].constancy, run);
  }

  void visit_quotient() {
    const TileFacts &a = operand(0), &b = operand(1);
    if (!is_natural(1)) return;
    const bool rounds_down =
        op_.rounding() == Rounding::Down || (op_.rounding() == Rounding::Zero && is_natural(0));
    for (size_t axis = 0; rounds_down && axis < rank(); ++axis)
      raise_constancy(axis, run_between_multiples(a, b, axis));
    if (is_known(b) && is_power_of_two(b.lowest))
      result_.divisibility = std::max(a.divisibility / b.lowest, int64_t{1});
  }

  void visit_remainder() {
    result_.divisibility = std::min(operand(0).divisibility, operand(1).divisibility);
    // A remainder by zero is 0, and that of a negative number counts up only after its first element.
    if (is_natural(0) && operand(1).lowest > 0) count_between_multiples(operand(0), operand(1));
  }

  void visit_shift() {
    const TileFacts &a = operand(0), &b = operand(1);
    const bool by_constant = is_known(b) && b.lowest >= 0 && b.lowest < width();
    const int64_t bits = by_constant ? b.lowest : 0;
    const int64_t factor = int64_t{1} << std::min<int64_t>(bits, kMaxDivisibilityBits);
    if (op_.code == Opcode::ShlI) {
      result_.divisibility = a.divisibility * factor;
      return;
    }
    if (!by_constant) return;
    result_.divisibility = std::max(a.divisibility >> bits, int64_t{1});
    for (size_t axis = 0; axis < rank(); ++axis)
      raise_constancy(axis, std::min(aligned_run(a, axis, width()), factor));
  }

  void visit_and() {
    result_.divisibility = std::max(operand(0).divisibility, operand(1).divisibility);
    for (const size_t side : {0, 1}) {
      const TileFacts &x = operand(side), &mask = operand(1 - side);
      const int64_t kept_low_bits = is_known(mask) ? divisibility_of(~mask.lowest) : 1;
      for (size_t axis = 0; axis < rank(); ++axis) {
        AxisFacts& along = result_.axes[axis];
        along.convexity = std::min(x.axes[axis].convexity, mask.axes[axis].convexity);
        raise_constancy(axis, run_between_multiples(x, mask, axis));
        if (const int64_t run = std::min(aligned_run(x, axis, width()), kept_low_bits); run > 1)
          along = {run, x.divisibility_at(axis, run)};
      }
    }
  }

  void visit_or_and_xor() {
    const TileFacts &a = operand(0), &b = operand(1);
    result_.divisibility = std::min(a.divisibility, b.divisibility);
    count_between_multiples(a, b);
    count_between_multiples(b, a);
  }

  bool is_zero(Value value) const { return is_known(facts_[value]) && facts_[value].lowest == 0; }

  bool compares_with_zero(Value condition, Predicate predicate, Value x) const {
    const Op* op = defined_by(condition, Opcode::CmpI);
    return op && op->attrs.get<Predicate>(Attr::Predicate) == predicate && op->operands[0] == x &&
           is_zero(op->operands[1]) && (op->attrs.flag(Attr::Signed) || predicate == Predicate::NotEqual);
  }

  /// Front ends spell Python's `x % y` as `r = remi(x, y); ((r < 0) ^ (y < 0)) & (r != 0) ? r + y : r`.
  /// Returns the `remi` if this select is that, with a positive `y`.
  const Op* floored_remainder() const {
    const Value r = op_.operands[2];
    const Op *remainder = defined_by(r, Opcode::RemI), *sum = defined_by(op_.operands[1], Opcode::AddI);
    if (!remainder || !sum || !remainder->attrs.flag(Attr::Signed) || sum->operands[0] != r) return nullptr;
    const TileFacts &divisor = facts_[remainder->operands[1]], &added = facts_[sum->operands[1]];
    if (divisor.lowest <= 0 ||
        (sum->operands[1] != remainder->operands[1] && !(is_known(divisor) && divisor == added)))
      return nullptr;
    Value condition = op_.operands[0];
    if (const Op* both = defined_by(condition, Opcode::AndI);
        both && compares_with_zero(both->operands[1], Predicate::NotEqual, r))
      condition = both->operands[0];
    if (const Op* differ = defined_by(condition, Opcode::XorI); differ && is_zero(differ->operands[1]))
      condition = differ->operands[0];
    return compares_with_zero(condition, Predicate::Less, r) ? remainder : nullptr;
  }

  void visit_select() {
    const TileFacts& condition = operand(0);
    if (is_known(condition)) {
      result_ = operand(condition.lowest ? 1 : 2);
    } else if (const Op* remainder = floored_remainder()) {
      const TileFacts &x = facts_[remainder->operands[0]], &y = facts_[remainder->operands[1]];
      result_.divisibility = std::min(x.divisibility, y.divisibility);
      set_range(result_, 0, y.highest - 1);
      count_between_multiples(x, y);
    } else {
      const TileFacts either = join(operand(1), operand(2));
      result_ = either;
      for (size_t axis = 0; axis < rank(); ++axis)
        result_.axes[axis] = shortened(either, axis, condition.axes[axis].constancy);
    }
  }

  void visit_comparison() {
    const auto predicate = op_.attrs.get<Predicate>(Attr::Predicate);
    if (predicate == Predicate::NotEqual) return;
    for (const size_t side : {0, 1}) {
      const TileFacts &rising = operand(side), &bound = operand(1 - side);
      // `rising < bound` can change only at a multiple of the bound's divisibility. `<=` changes one element
      // later.
      const bool changes_at_bound =
          side == 0 ? predicate == Predicate::Less || predicate == Predicate::GreaterEqual
                    : predicate == Predicate::Greater || predicate == Predicate::LessEqual;
      for (size_t axis = 0; axis < rank(); ++axis) {
        const int64_t run = std::min(unwrapped_run(rising, axis, type(op_.operands[0]), is_signed()),
                                     bound.axes[axis].constancy);
        result_.axes[axis].convexity = std::max(result_.axes[axis].convexity, run);
        if (changes_at_bound)
          raise_constancy(axis, std::min({run, rising.axes[axis].divisibility, bound.divisibility}));
      }
    }
  }

  void visit_assumption() {
    const ir::Attributes& attrs = op_.attrs;
    result_ = operand(0);
    if (attrs.has(Attr::DivisibleBy) && !attrs.has(Attr::Every))
      result_.divisibility = std::max(result_.divisibility, divisibility_of(attrs.get(Attr::DivisibleBy)));
    if (const auto axis = attrs.get<size_t>(Attr::Along);
        attrs.get(Attr::Every) > 0 && axis < rank() &&
        result_.axes[axis].contiguity % attrs.get(Attr::Every) == 0)
      result_.axes[axis].divisibility =
          std::max(result_.axes[axis].divisibility, divisibility_of(attrs.get(Attr::DivisibleBy)));
    result_.is_in_small_array |= attrs.flag(Attr::InSmallArray);
    if (attrs.has(Attr::Lower)) result_.lowest = std::max(result_.lowest, attrs.get(Attr::Lower));
    if (attrs.has(Attr::Upper)) result_.highest = std::min(result_.highest, attrs.get(Attr::Upper));
  }

  /// Folds integer arithmetic on operands that are known exactly. Returns whether it could.
  bool evaluate() {
    if (op_.family() != ir::Family::Integer) return false;
    std::array<uint64_t, 3> bits{};
    for (size_t i = 0; i < op_.operands.size(); ++i) {
      if (!is_known(operand(i))) return false;
      bits[i] = operand(i).lowest & low_bits(width());
    }
    result_.lowest = result_.highest = sign_extend(ir::Arithmetic(dataflow_.function(), op_)(bits), width());
    return true;
  }

  void visit_range() {
    const auto is_integer = [&](Value value) { return type(value).element.is_integer(); };
    std::array<Interval, 3> operands;
    if (!is_integer(op_.result()) || !op_.is_arithmetic() || !std::ranges::all_of(op_.operands, is_integer))
      return;
    for (size_t i = 0; i < op_.operands.size(); ++i) operands[i] = {operand(i).lowest, operand(i).highest};
    const auto [lowest, highest] =
        interval_of(dataflow_.function(), op_, {operands.data(), op_.operands.size()});
    set_range(result_, lowest, highest);
  }

  void visit_offset() {
    result_.is_in_small_array = operand(0).is_in_small_array;
    const bool cannot_wrap = result_.is_in_small_array && width() == 32;
    visit_sum(operand(0), cannot_wrap ? operand(1) : extended(op_.operands[1], true), false);
  }

  void visit_elementwise() {
    const TileFacts &a = operand(0), &b = facts_[op_.operands.back()];
    for (size_t axis = 0; axis < rank(); ++axis) {
      int64_t& constancy = result_.axes[axis].constancy = a.axes[axis].constancy;
      for (const Value value : op_.operands)
        constancy = std::min(constancy, facts_[value].axes[axis].constancy);
    }
    if (evaluate()) return;
    visit_range();
    switch (op_.code) {
      case Opcode::Assume: return visit_assumption();
      case Opcode::AddI: return visit_sum(a, b, false);
      case Opcode::SubI: return visit_sum(a, b, true);
      case Opcode::Offset: return visit_offset();
      case Opcode::MulI: result_.divisibility = a.divisibility * b.divisibility; return;
      case Opcode::NegI: result_.divisibility = a.divisibility; return;
      case Opcode::DivI: return visit_quotient();
      case Opcode::RemI: return visit_remainder();
      case Opcode::ShlI:
      case Opcode::ShrI: return visit_shift();
      case Opcode::AndI: return visit_and();
      case Opcode::OrI:
      case Opcode::XorI: return visit_or_and_xor();
      case Opcode::MinI:
      case Opcode::MaxI: result_.divisibility = std::min(a.divisibility, b.divisibility); return;
      case Opcode::Select: return visit_select();
      case Opcode::CmpI: return visit_comparison();
      case Opcode::ExtI:
        result_.axes = extended(op_.operands[0], is_signed()).axes;
        result_.divisibility = a.divisibility;
        return;
      case Opcode::TruncI:
        for (size_t axis = 0; axis < rank(); ++axis)
          result_.axes[axis] = {a.axes[axis].contiguity, a.axes[axis].divisibility, a.axes[axis].constancy};
        result_.divisibility = a.divisibility;
        return;
      default: return;
    }
  }

  const Dataflow& dataflow_;
  const ir::ValueMap<TileFacts>& facts_;
  const Op& op_;
  TileFacts& result_;
};

}  // namespace

int64_t divisibility_of(int64_t n) { return int64_t{1} << exponent_of(n | kMaxDivisibility); }

int64_t unwrapped_run(const TileFacts& facts, size_t axis, const ir::Type& type, bool is_signed) {
  const AxisFacts& along = facts.axes[axis];
  const TileFacts whole = unknown_facts(type);
  const bool cannot_wrap =
      is_signed ? facts.lowest > whole.lowest || facts.highest < whole.highest : facts.lowest >= 0;
  const int64_t half_range = int64_t{1} << std::min(ir::bit_width(type.scalar()) - 1, kMaxDivisibilityBits);
  return std::min({along.contiguity, cannot_wrap ? along.contiguity : along.divisibility, half_range});
}

TileFacts unknown_facts(const ir::Type& type) {
  TileFacts facts{std::vector<AxisFacts>(type.rank())};
  if (type.element.is_pointer) {
    facts.step = facts.divisibility = ir::byte_size(type.scalar());
    for (AxisFacts& along : facts.axes) along.divisibility = facts.divisibility;
  } else {
    facts.highest = static_cast<int64_t>(low_bits(ir::bit_width(type.scalar()) - 1));
    facts.lowest = -facts.highest - 1;
  }
  return facts;
}

TileFacts join(const TileFacts& a, const TileFacts& b) {
  TileFacts either{{},
                   std::min(a.divisibility, b.divisibility),
                   a.step,
                   std::min(a.lowest, b.lowest),
                   std::max(a.highest, b.highest),
                   a.is_in_small_array && b.is_in_small_array};
  for (size_t axis = 0; axis < a.axes.size(); ++axis) {
    const AxisFacts &x = a.axes[axis], &y = b.axes[axis];
    const int64_t run = std::min(x.contiguity, y.contiguity);
    either.axes.push_back({run, std::min(a.divisibility_at(axis, run), b.divisibility_at(axis, run)),
                           std::min(x.constancy, y.constancy), std::min(x.convexity, y.convexity)});
  }
  return either;
}

void close(TileFacts& facts, const ir::Type& type) {
  for (size_t axis = 0; axis < facts.axes.size(); ++axis)
    facts.divisibility = std::max(facts.divisibility, facts.divisibility_at(axis, 1));
  facts.divisibility = std::min(facts.divisibility, kMaxDivisibility);
  if (type.element.is_integer()) {
    const Wide multiples = -facts.divisibility;
    set_range(facts, -(-Wide{facts.lowest} & multiples), facts.highest & multiples);
    if (is_known(facts)) {
      facts.divisibility = divisibility_of(facts.lowest);
      for (size_t axis = 0; axis < facts.axes.size(); ++axis)
        facts.axes[axis] = {.constancy = type.shape[axis]};
    }
  }
  for (AxisFacts& axis : facts.axes) {
    axis.divisibility = std::clamp(axis.divisibility, facts.divisibility, kMaxDivisibility);
    axis.convexity = std::max(axis.convexity, axis.constancy);
  }
}

TileFacts infer_facts(const Dataflow& dataflow, const ir::ValueMap<TileFacts>& facts, const Op& op,
                      size_t index) {
  const ir::Type& type = dataflow.function().type(op.results[index]);
  TileFacts result = unknown_facts(type);
  if (!type.is_tile()) return result;
  if (op.code == Opcode::ConvertLayout) return facts[op.operands[0]];
  Rule(dataflow, facts, op, result).apply(index);
  close(result, type);
  return result;
}

}  // namespace anytile::analysis
