// The functions of NVIDIA's libdevice, in terms of the tile IR's. Most of those that it lacks are worked out
// in f64.
#include <cmath>
#include <numbers>

#include "frontend/triton/term.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

using ir::Rounding;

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

/// In f32, where it is common enough to be worth a polynomial of its own, which is fitted to asin(s) / s for
/// s up to 1/2.
Term arcsine(Term x) {
  constexpr std::array kTerms{0.166667169, 0.0749649863, 0.0453378343, 0.0247718736, 0.0412386515};
  const Term size = magnitude(x), is_large = size.is(Predicate::Greater, 0.5);
  const Term square = is_large.choose(size.apply(Opcode::Fma, {x.like(-0.5), x.like(0.5)}), x * x),
             small = is_large.choose(root(square), size),
             angle = (small * square).apply(Opcode::Fma, {polynomial(square, kTerms), small});
  return with_sign_of(
      is_large.choose(angle.apply(Opcode::Fma, {x.like(-2), x.like(std::numbers::pi / 2)}), angle), x);
}

/// The next float after x, on the way to y.
Term next_after(Term x, Term y) {
  const Term grows = x.is(Predicate::Less, y).apply(Opcode::XorI, {is_negative(x)});
  const auto as_float = [&](Term bits) { return bits.as(Opcode::Bitcast, x.type().scalar()); };
  const Term next = x.is(Predicate::Equal, 0)
                        .choose(with_sign_of(as_float(x.bits().like(1)), y),
                                as_float(grows.choose(x.bits() + 1, x.bits() - 1)));
  return x.is(Predicate::NotEqual, y).choose(next, x.is(Predicate::Equal, y).choose(y, x + y));
}

/// x less the nearest multiple of y, and of two the even one.
Term nearest_remainder(Term x, Term y) {
  const Term step = magnitude(y), left = magnitude(x).apply(Opcode::RemF, {step * 2}), once = left - step;
  const Term rest = (left * 2)
                        .is(Predicate::Greater, step)
                        .choose((once * 2).is(Predicate::GreaterEqual, step).choose(once - step, once), left);
  return rest * with_sign_of(x.like(1), x);
}

/// Of an f64, which is scaled first if it is subnormal.
Term binary_exponent(Term x) {
  const Term size = magnitude(x), is_tiny = size.is(Predicate::Less, 1);
  const Term field = is_tiny.choose(size * 0x1p64, size).bits().apply(Opcode::ShrI, {size.bits().like(52)});
  const Term exponent = field.as(Opcode::IToF, Scalar::F64) - is_tiny.choose(x.like(1023 + 64), x.like(1023));
  return size.is(Predicate::Equal, 0)
      .choose(x.like(-INFINITY), size.is(Predicate::Less, INFINITY).choose(exponent, size));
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

const std::map<std::string_view, Formula> kFunctionsInOwnType{
    {"copysign", with_sign_of},
    {"nextafter", next_after},
    {"remainder", nearest_remainder},
    {"log1p", [](Term x, Term) { return log_of_one_plus(x); }},
    {"expm1", [](Term x, Term) { return exp_less_one(x); }},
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
    {"logb", [](Term x, Term) { return binary_exponent(x); }},
    {"ilogb",
     [](Term x, Term) {
       return binary_exponent(x)
           .apply(Opcode::MaxF, {x.like(INT32_MIN)})
           .apply(Opcode::MinF, {x.like(INT32_MAX)});
     }},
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
  if (const auto exact = kFunctionsInOwnType.find(name);
      exact != kFunctionsInOwnType.end() && takes_integers != x.is_float())
    return exact->second(x, y);
  if (name == "asin" && x.type().scalar() == Scalar::F32) return arcsine(x);
  for (const auto* functions : {&kFunctionsInF64, &special_functions()})
    if (const auto wide = functions->find(name); wide != functions->end() && x.is_float())
      return wide->second(converted(x, Scalar::F64), y.is_float() ? converted(y, Scalar::F64) : y);
  return with_rounding(step, x, name);
}

}  // namespace

Value translate_libdevice(const Step& step, std::string_view symbol) {
  std::string_view name = symbol;
  if (symbol == "__nv_fast_expf" || symbol == "__nv_fast_fdividef")
    return of_operands(step, symbol.ends_with("expf") ? Opcode::Exp : Opcode::DivF,
                       with(Attr::Rounding, Rounding::Approx))
        .value;
  // The other fast forms get the accurate ones.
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
