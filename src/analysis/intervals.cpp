#include "analysis/intervals.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "support/support.h"

namespace anytile::analysis {
namespace {

/// An interval before wrapping. It also holds unsigned numbers.
struct Exact {
  __extension__ using Number = __int128;
  Number lowest, highest;
};
using Number = Exact::Number;

Exact product(Exact a, Exact b) {
  const auto [lowest, highest] =
      std::minmax({a.lowest * b.lowest, a.lowest * b.highest, a.highest * b.lowest, a.highest * b.highest});
  return {lowest, highest};
}

/// Wide enough for any rounding mode. Division by zero gives 0.
std::optional<Exact> quotient(Exact x, Exact y, ir::Rounding rounding) {
  if (y.lowest < 0) return std::nullopt;
  const bool rounds_down =
      rounding == ir::Rounding::Down || (rounding == ir::Rounding::Zero && x.lowest >= 0);
  const Number least = std::max(y.lowest, Number{1}), most = std::max(y.highest, least);
  return Exact{x.lowest < 0   ? (x.lowest - least + 1) / least
               : y.lowest > 0 ? x.lowest / most
                              : 0,
               x.highest > 0 ? (x.highest + (rounds_down ? 0 : least - 1)) / least : 0};
}

Exact remainder_of(Exact x, Exact y) {
  if (x.lowest >= 0 && x.highest < y.lowest) return x;
  const Number most = std::max({-y.lowest, y.highest, Number{1}}) - 1;
  return {std::clamp(x.lowest, -most, Number{0}), std::clamp(x.highest, Number{0}, most)};
}

std::optional<Exact> comparison(ir::Predicate predicate, Exact x, Exact y) {
  using enum ir::Predicate;
  const bool or_equal = predicate == LessEqual || predicate == Greater;
  const bool is_less = x.highest < y.lowest + or_equal, is_not_less = x.lowest >= y.highest + or_equal;
  if (predicate == Equal || predicate == NotEqual || is_less == is_not_less) return std::nullopt;
  const Number result = is_less == (predicate == Less || predicate == LessEqual) ? -1 : 0;
  return Exact{result, result};
}

std::optional<Exact> conjunction(Exact a, Exact b) {
  if (a.lowest == -1 && a.highest == -1) return b;
  if (a.lowest < 0 && b.lowest < 0) return std::nullopt;
  return Exact{0, a.lowest < 0 ? b.highest : b.lowest < 0 ? a.highest : std::min(a.highest, b.highest)};
}

std::optional<Exact> exact_result(const ir::Op& op, std::span<const Interval> operands, int width) {
  using enum ir::Opcode;
  const Exact a{operands[0].lowest, operands[0].highest}, b{operands.back().lowest, operands.back().highest};
  // For the operations that read their operands as signed or as unsigned.
  const auto read = [&](Exact x) {
    return x.lowest >= 0 || op.attrs.flag(ir::Attr::Signed) ? x : Exact{0, low_bits(width)};
  };
  const bool shifts_by_constant = b.lowest == b.highest && b.lowest >= 0 && b.lowest < width;
  switch (op.code) {
    case AddI: return Exact{a.lowest + b.lowest, a.highest + b.highest};
    case SubI: return Exact{a.lowest - b.highest, a.highest - b.lowest};
    case MulI: return product(a, b);
    case NegI: return product(a, {-1, -1});
    case DivI: return quotient(read(a), read(b), op.rounding());
    case RemI: return remainder_of(read(a), read(b));
    case MinI:
      return Exact{std::min(read(a).lowest, read(b).lowest), std::min(read(a).highest, read(b).highest)};
    case MaxI:
      return Exact{std::max(read(a).lowest, read(b).lowest), std::max(read(a).highest, read(b).highest)};
    case ShlI:
      if (!shifts_by_constant) return std::nullopt;
      return product(a, {Number{1} << b.lowest, Number{1} << b.lowest});
    case ShrI:
      if (shifts_by_constant) return Exact{read(a).lowest >> b.lowest, read(a).highest >> b.lowest};
      return Exact{std::min(read(a).lowest, Number{0}), std::max(read(a).highest, Number{0})};
    case AndI: return conjunction(a, b);
    case OrI:
    case XorI:
      if (a.lowest < 0 || b.lowest < 0) return std::nullopt;
      return Exact{0,
                   low_bits(static_cast<int>(std::bit_width(static_cast<uint64_t>(a.highest | b.highest))))};
    case CmpI: return comparison(op.attrs.get<ir::Predicate>(ir::Attr::Predicate), read(a), read(b));
    case Select:
      if (a.lowest == a.highest) return a.lowest ? Exact{operands[1].lowest, operands[1].highest} : b;
      return Exact{std::min<Number>(operands[1].lowest, b.lowest),
                   std::max<Number>(operands[1].highest, b.highest)};
    case ExtI: return read(a);
    case TruncI:
    case Assume: return a;
    default: return std::nullopt;
  }
}

}  // namespace

Interval Interval::of_any(ir::Scalar integer) {
  const auto highest = static_cast<int64_t>(low_bits(ir::bit_width(integer) - 1));
  return {-highest - 1, highest};
}

Interval interval_of(const ir::Function& function, const ir::Op& op, std::span<const Interval> operands) {
  const Interval any = Interval::of_any(function.type(op.result()).scalar());
  // The last operand has the width, since a select's first is its condition.
  const std::optional<Exact> exact =
      exact_result(op, operands, ir::bit_width(function.type(op.operands.back()).scalar()));
  if (!exact || exact->lowest < any.lowest || exact->highest > any.highest || exact->lowest > exact->highest)
    return any;
  return {static_cast<int64_t>(exact->lowest), static_cast<int64_t>(exact->highest)};
}

}  // namespace anytile::analysis
