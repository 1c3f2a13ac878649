// The functions of NVIDIA's libdevice, in terms of the tile IR's. Those that it lacks are worked out in f64.
#include <cmath>
#include <numbers>

#include "frontend/triton/step.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

using ir::Predicate;
using ir::Rounding;

/// A tile, for writing formulas.
struct Term {
  transform::Rewriter* out;
  Value value;

  ir::Type type() const { return out->type(value); }
  bool is_float() const { return type().element.is_float(); }
  Term like(double number) const {
    const Scalar scalar = type().scalar();
    const auto bits =
        is_float() ? static_cast<int64_t>(ir::encode_float(scalar, number)) : static_cast<int64_t>(number);
    return {out, out->broadcast(out->constant(scalar, bits), type().shape)};
  }
  Term apply(Opcode code, std::initializer_list<Term> others = {}, ir::Attributes attrs = {}) const {
    std::vector<Value> operands{value};
    for (const Term& other : others) operands.push_back(other.value);
    return {out, out->make(code, operands, type(), std::move(attrs))};
  }
  Term as(Opcode code, Scalar scalar, ir::Attributes attrs = {}) const {
    return {out, out->convert(code, value, scalar, std::move(attrs))};
  }
  Term bits() const { return as(Opcode::Bitcast, transform::integer_like(type().scalar())); }
  Term resized(Scalar scalar, bool is_signed = false) const {
    return {out, out->resize(value, scalar, is_signed)};
  }
  /// Floats are ordered, and integers signed.
  Term is(Predicate predicate, Term other) const {
    ir::Attributes attrs = with(Attr::Predicate, predicate);
    attrs.set(is_float() ? Attr::Ordered : Attr::Signed, 1);
    return {out, out->make(is_float() ? Opcode::CmpF : Opcode::CmpI, {value, other.value},
                           ir::Type::tile(Scalar::I1, type().shape), attrs)};
  }
  Term is(Predicate predicate, double number) const { return is(predicate, like(number)); }
  Term choose(Term a, Term b) const { return {out, out->select(value, a.value, b.value)}; }
};

Term operator+(Term a, Term b) { return a.apply(a.is_float() ? Opcode::AddF : Opcode::AddI, {b}); }
Term operator-(Term a, Term b) { return a.apply(a.is_float() ? Opcode::SubF : Opcode::SubI, {b}); }
Term operator*(Term a, Term b) { return a.apply(a.is_float() ? Opcode::MulF : Opcode::MulI, {b}); }
Term operator/(Term a, Term b) { return a.apply(Opcode::DivF, {b}); }
Term operator+(Term a, double b) { return a + a.like(b); }
Term operator*(Term a, double b) { return a * a.like(b); }
Term inverse(Term x) { return x.like(1) / x; }
Term magnitude(Term x) { return x.apply(Opcode::AbsF); }
Term root(Term x) { return x.apply(Opcode::Sqrt); }
Term logarithm(Term x) { return x.apply(Opcode::Log); }
Term is_negative(Term x) { return x.bits().is(Predicate::Less, 0); }
Term with_sign_of(Term x, Term sign) {
  return is_negative(sign).choose(magnitude(x).apply(Opcode::NegF), magnitude(x));
}
Term truncated(Term x) { return with_sign_of(magnitude(x).apply(Opcode::Floor), x); }

/// Adding the first power of two with no fraction drops one.
Term nearest_even(Term x) {
  const double whole = std::ldexp(1, ir::format_of(x.type().scalar()).fraction_bits);
  return magnitude(x).is(Predicate::Less, whole).choose(with_sign_of(magnitude(x) + whole + -whole, x), x);
}

/// Exact at the powers of ten.
Term decimal_logarithm(Term x) {
  const Term near = logarithm(x) / x.like(std::numbers::ln10), whole = nearest_even(near);
  return x.like(10).apply(Opcode::Pow, {whole}).is(Predicate::Equal, x).choose(whole, near);
}

/// The same number, where the pass that fuses products with sums cannot see it.
Term unfusable(Term x) { return x.bits().as(Opcode::Bitcast, x.type().scalar()); }

Term nearest_away(Term x) {
  const Term whole = truncated(x);
  return magnitude(x - whole)
      .is(Predicate::GreaterEqual, 0.5)
      .choose(whole + with_sign_of(x.like(1), x), whole);
}

/// The rounding of 1 + x is corrected by the same rounding in the divisor (Kahan).
Term log_of_one_plus(Term x) {
  const Term sum = x + 1, step = sum + -1;
  return step.is(Predicate::Equal, 0)
      .choose(x, step.is(Predicate::Equal, x).choose(logarithm(sum), logarithm(sum) * (x / step)));
}

Term exp_less_one(Term x) {
  const Term power = x.apply(Opcode::Exp), step = power + -1;
  return magnitude(x)
      .is(Predicate::Greater, 1)
      .choose(step, step.is(Predicate::Equal, 0).choose(x, step * (x / logarithm(power))));
}

Term cube_root(Term x) {
  const Term rough = magnitude(x).apply(Opcode::Pow, {x.like(1.0 / 3)}),
             better = (rough * 2 + magnitude(x) / (rough * rough)) / x.like(3);
  return with_sign_of(better.is(Predicate::Equal, better).choose(better, rough), x);
}

Term hypotenuse(Term x, Term y) {
  const Term large = magnitude(x).apply(Opcode::MaxF, {magnitude(y)}),
             small = magnitude(x).apply(Opcode::MinF, {magnitude(y)}, with(Attr::PropagateNaN, true)),
             ratio = small.is(Predicate::Equal, 0).choose(small, small / large);
  return large.is(Predicate::Equal, INFINITY).choose(large, large * root(ratio * ratio + 1));
}

Term inverse_sinh(Term x) {
  const Term size = magnitude(x);
  return with_sign_of(size.is(Predicate::Greater, 1e9)
                          .choose(logarithm(size) + std::numbers::ln2,
                                  log_of_one_plus(size + size * size / (root(size * size + 1) + 1))),
                      x);
}

Term inverse_cosh(Term x) {
  const Term above = x + -1;
  return x.is(Predicate::Greater, 1e9)
      .choose(logarithm(x) + std::numbers::ln2, log_of_one_plus(above + root(above) * root(above + 2)));
}

/// Of x times pi. Whole turns come off exactly first.
Term sine_of_turns(Term x) {
  const Term half_turns = nearest_even(x), rest = (x - half_turns) * std::numbers::pi;
  return magnitude(half_turns.apply(Opcode::RemF, {x.like(2)}))
      .is(Predicate::Equal, 1)
      .choose(rest.apply(Opcode::NegF), rest)
      .apply(Opcode::Sin);
}

/// In three steps, so that no factor overflows alone.
Term times_power_of_two(Term x, Term exponent) {
  const Term all = exponent.as(Opcode::IToF, Scalar::F64, with(Attr::Signed, true))
                       .apply(Opcode::MinF, {x.like(2200)})
                       .apply(Opcode::MaxF, {x.like(-2200)}),
             third = truncated(all / x.like(3));
  const auto power = [](Term whole) {
    const Term biased =
        (whole + 1023).as(Opcode::FToI, Scalar::I64, with(Attr::Rounding, Rounding::IntegerToZero));
    return biased.apply(Opcode::ShlI, {biased.like(52)}).as(Opcode::Bitcast, Scalar::F64);
  };
  return x * power(third) * power(third) * power(all - third * 2);
}

Term shifted_right(Term x, int64_t bits) {
  return x.apply(Opcode::ShrI, {x.like(static_cast<double>(bits))});
}

/// Fields of `width` bits, of which every second is set.
Term stripes(Term x, int width) {
  return {x.out,
          x.out->broadcast(x.out->constant(x.type().scalar(),
                                           static_cast<int64_t>(UINT64_MAX / ((uint64_t{1} << width) + 1))),
                           x.type().shape)};
}

int width_of(Term x) { return ir::bit_width(x.type().scalar()); }

Term ones_in(Term x) {
  for (int width = 1; width < width_of(x); width *= 2)
    x = x.apply(Opcode::AndI, {stripes(x, width)}) +
        shifted_right(x, width).apply(Opcode::AndI, {stripes(x, width)});
  return x;
}

Term reversed_bits(Term x) {
  for (int width = 1; width < width_of(x); width *= 2)
    x = x.apply(Opcode::AndI, {stripes(x, width)}).apply(Opcode::ShlI, {x.like(width)}) +
        shifted_right(x, width).apply(Opcode::AndI, {stripes(x, width)});
  return x;
}

Term leading_zeros(Term x) {
  for (int width = 1; width < width_of(x); width *= 2) x = x.apply(Opcode::OrI, {shifted_right(x, width)});
  return x.like(width_of(x)) - ones_in(x);
}

Term signed_high_product(Term a, Term b) {
  return a.apply(Opcode::MulHiI, {b}) - a.is(Predicate::Less, 0).choose(b, a.like(0)) -
         b.is(Predicate::Less, 0).choose(a, a.like(0));
}

using Formula = Term (*)(Term, Term);  ///< A function of one operand gets it twice.

/// By name, without the suffix for f32.
const std::map<std::string_view, Opcode> kSameFunctions{
    {"abs", Opcode::AbsI},       {"llabs", Opcode::AbsI},    {"atan2", Opcode::Atan2},
    {"ceil", Opcode::Ceil},      {"cos", Opcode::Cos},       {"cosh", Opcode::Cosh},
    {"erf", Opcode::Erf},        {"erfc", Opcode::Erfc},     {"exp", Opcode::Exp},
    {"exp2", Opcode::Exp2},      {"fabs", Opcode::AbsF},     {"floor", Opcode::Floor},
    {"fma", Opcode::Fma},        {"fmod", Opcode::RemF},     {"log", Opcode::Log},
    {"log2", Opcode::Log2},      {"pow", Opcode::Pow},       {"powi", Opcode::PowI},
    {"rsqrt", Opcode::Rsqrt},    {"sin", Opcode::Sin},       {"sinh", Opcode::Sinh},
    {"sqrt", Opcode::Sqrt},      {"tan", Opcode::Tan},       {"tanh", Opcode::Tanh},
    {"fdivide", Opcode::DivF},   {"umulhi", Opcode::MulHiI}, {"umul64hi", Opcode::MulHiI},
    {"frsqrt_rn", Opcode::Rsqrt}};

const std::map<std::string_view, Formula> kExactFunctions{
    {"copysign", with_sign_of},
    {"trunc", [](Term x, Term) { return truncated(x); }},
    {"rint", [](Term x, Term) { return nearest_even(x); }},
    {"nearbyint", [](Term x, Term) { return nearest_even(x); }},
    {"llrint", [](Term x, Term) { return nearest_even(x); }},
    {"round", [](Term x, Term) { return nearest_away(x); }},
    {"llround", [](Term x, Term) { return nearest_away(x); }},
    {"fdim", [](Term x, Term y) { return x.is(Predicate::LessEqual, y).choose(x.like(0), x - y); }},
    {"saturate",
     [](Term x, Term) { return x.apply(Opcode::MaxF, {x.like(0)}).apply(Opcode::MinF, {x.like(1)}); }},
    {"isnan",
     [](Term x, Term) { return x.is(Predicate::Equal, x).choose(x.bits().like(0), x.bits().like(1)); }},
    {"isinf", [](Term x, Term) { return magnitude(x).is(Predicate::Equal, INFINITY); }},
    {"finite", [](Term x, Term) { return magnitude(x).is(Predicate::Less, INFINITY); }},
    {"isfinite", [](Term x, Term) { return magnitude(x).is(Predicate::Less, INFINITY); }},
    {"signbit", [](Term x, Term) { return is_negative(x); }},
    {"popc", [](Term x, Term) { return ones_in(x); }},
    {"brev", [](Term x, Term) { return reversed_bits(x); }},
    {"clz", [](Term x, Term) { return leading_zeros(x); }},
    {"ffs",
     [](Term x, Term) { return x.is(Predicate::Equal, 0).choose(x, leading_zeros(reversed_bits(x)) + 1); }},
    {"mulhi", signed_high_product},
    {"mul64hi", signed_high_product},
    {"atan", [](Term x, Term) { return x.apply(Opcode::Atan2, {x.like(1)}); }}};

const std::map<std::string_view, Formula> kFunctionsInF64{
    {"log1p", [](Term x, Term) { return log_of_one_plus(x); }},
    {"expm1", [](Term x, Term) { return exp_less_one(x); }},
    {"log10", [](Term x, Term) { return decimal_logarithm(x); }},
    {"exp10", [](Term x, Term) { return x.like(10).apply(Opcode::Pow, {x}); }},
    {"asin", [](Term x, Term) { return x.apply(Opcode::Atan2, {root((x + 1) * (x.like(1) - x))}); }},
    {"acos", [](Term x, Term) { return root((x + 1) * (x.like(1) - x)).apply(Opcode::Atan2, {x}); }},
    {"asinh", [](Term x, Term) { return inverse_sinh(x); }},
    {"acosh", [](Term x, Term) { return inverse_cosh(x); }},
    {"atanh",
     [](Term x, Term) {
       return with_sign_of(log_of_one_plus(magnitude(x) * 2 / (x.like(1) - magnitude(x))) * 0.5, x);
     }},
    {"cbrt", [](Term x, Term) { return cube_root(x); }},
    {"rcbrt", [](Term x, Term) { return inverse(cube_root(x)); }},
    {"hypot", hypotenuse},
    {"rhypot", [](Term x, Term y) { return inverse(hypotenuse(x, y)); }},
    {"sinpi", [](Term x, Term) { return sine_of_turns(x); }},
    {"cospi",
     [](Term x, Term) { return sine_of_turns(x.like(0.5) - magnitude(x).apply(Opcode::RemF, {x.like(2)})); }},
    {"normcdf", [](Term x, Term) { return (x * (-1 / std::numbers::sqrt2)).apply(Opcode::Erfc) * 0.5; }},
    {"ldexp", times_power_of_two},
    {"scalbn", times_power_of_two}};

Term converted(Term x, Scalar to, bool is_signed = true, Rounding rounding = Rounding::NearestEven) {
  if (x.type().scalar() == to) return x;
  if (!x.is_float())
    return ir::is_float(to) ? x.as(Opcode::IToF, to, with(Attr::Signed, is_signed)) : x.resized(to);
  if (ir::is_float(to)) return x.as(Opcode::FToF, to, with(Attr::Rounding, rounding));
  return x.as(Opcode::FToI, to,
              {{Attr::Signed, is_signed}, {Attr::Rounding, static_cast<int64_t>(Rounding::IntegerToZero)}});
}

Term of_operands(const Step& step, Opcode code, ir::Attributes attrs = {}) {
  std::vector<Value> operands;
  for (size_t i = 0; i < ir::info(code).single_operands(); ++i) operands.push_back(step[i]);
  return {&step.out, step.out.make(code, operands, step.type(0), std::move(attrs))};
}

/// Such as fadd_rz and float2int_rn.
std::optional<Term> with_rounding(const Step& step, Term x, std::string_view name) {
  const size_t underscore = name.rfind("_r");
  if (underscore == std::string_view::npos || underscore + 3 != name.size()) return std::nullopt;
  const auto rounding = static_cast<Rounding>(choice_of(name.substr(underscore + 2), {"n", "z", "d", "u"}));
  name = name.substr(0, underscore);
  const Scalar to = step.named_type().scalar();
  if (name.find('2') != std::string_view::npos) {
    if (!x.is_float())
      return rounding == Rounding::NearestEven ? std::optional(converted(x, to, !name.starts_with('u')))
                                               : std::nullopt;
    if (ir::is_float(to)) return converted(x, to, true, rounding);
    const std::array whole{nearest_even(x), x, x.apply(Opcode::Floor), x.apply(Opcode::Ceil)};
    return converted(whole[static_cast<size_t>(rounding)], to, name.find("2u") == std::string_view::npos);
  }
  const ir::Attributes attrs = with(Attr::Rounding, rounding);
  if (name.ends_with("rcp")) return x.like(1).apply(Opcode::DivF, {x}, attrs);
  // These exist to round each step by itself.
  for (const auto& [stem, code] :
       {std::pair("add", Opcode::AddF), {"sub", Opcode::SubF}, {"mul", Opcode::MulF}})
    if (name.substr(std::min<size_t>(1, name.size())) == stem)
      return unfusable(unfusable(x).apply(code, {unfusable({&step.out, step[1]})}, attrs));
  for (const auto& [stem, code] :
       {std::pair("div", Opcode::DivF), {"sqrt", Opcode::Sqrt}, {"ma", Opcode::Fma}, {"maf", Opcode::Fma}})
    if (name.substr(std::min<size_t>(1, name.size())) == stem) return of_operands(step, code, attrs);
  return std::nullopt;
}

std::optional<Term> call_of(const Step& step, std::string_view name) {
  const Term x{&step.out, step[0]}, y{&step.out, step[step.operands.size() - 1]};
  if (const auto same = kSameFunctions.find(name); same != kSameFunctions.end())
    return of_operands(step, same->second);
  if (name.find("_as_") != std::string_view::npos) return x.as(Opcode::Bitcast, step.named_type().scalar());
  const bool takes_integers =
      contains(std::array<std::string_view, 6>{"popc", "brev", "clz", "ffs", "mulhi", "mul64hi"}, name);
  if (const auto exact = kExactFunctions.find(name);
      exact != kExactFunctions.end() && takes_integers != x.is_float())
    return exact->second(x, y);
  if (const auto wide = kFunctionsInF64.find(name); wide != kFunctionsInF64.end() && x.is_float())
    return wide->second(converted(x, Scalar::F64), y.is_float() ? converted(y, Scalar::F64) : y);
  return with_rounding(step, x, name);
}

}  // namespace

Value translate_libdevice(const Step& step, std::string_view symbol) {
  std::string_view name = symbol;
  // The fast forms get the accurate ones.
  for (const std::string_view prefix : {"__nv_", "fast_"})
    name.remove_prefix(name.starts_with(prefix) ? prefix.size() : 0);
  for (const std::string_view suffix : {"", "f", "d", "ll"}) {
    if (!symbol.starts_with("__nv_") || !name.ends_with(suffix)) continue;
    if (const std::optional<Term> result = call_of(step, name.substr(0, name.size() - suffix.size())))
      return converted(*result, step.named_type().scalar()).value;
  }
  fail("calls {}, which anytile does not have", symbol);
}

}  // namespace anytile::triton
