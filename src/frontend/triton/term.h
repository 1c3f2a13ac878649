// Writes functions of tiles as formulas.
#pragma once

#include <cmath>
#include <numbers>

#include "frontend/triton/step.h"

namespace anytile::triton {

using ir::Predicate;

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

inline Term operator+(Term a, Term b) { return a.apply(a.is_float() ? Opcode::AddF : Opcode::AddI, {b}); }
inline Term operator-(Term a, Term b) { return a.apply(a.is_float() ? Opcode::SubF : Opcode::SubI, {b}); }
inline Term operator*(Term a, Term b) { return a.apply(a.is_float() ? Opcode::MulF : Opcode::MulI, {b}); }
inline Term operator/(Term a, Term b) { return a.apply(Opcode::DivF, {b}); }
inline Term operator+(Term a, double b) { return a + a.like(b); }
inline Term operator-(Term a, double b) { return a - a.like(b); }
inline Term operator*(Term a, double b) { return a * a.like(b); }
inline Term inverse(Term x) { return x.like(1) / x; }
inline Term magnitude(Term x) { return x.apply(Opcode::AbsF); }
inline Term root(Term x) { return x.apply(Opcode::Sqrt); }
inline Term exponential(Term x) { return x.apply(Opcode::Exp); }
inline Term negative(Term x) { return x.apply(Opcode::NegF); }
inline Term logarithm(Term x) { return x.apply(Opcode::Log); }
inline Term is_negative(Term x) { return x.bits().is(Predicate::Less, 0); }
inline Term with_sign_of(Term x, Term sign) {
  return is_negative(sign).choose(magnitude(x).apply(Opcode::NegF), magnitude(x));
}
inline Term truncated(Term x) { return with_sign_of(magnitude(x).apply(Opcode::Floor), x); }

/// Adding the first power of two with no fraction drops one.
inline Term nearest_even(Term x) {
  const double whole = std::ldexp(1, ir::format_of(x.type().scalar()).fraction_bits);
  return magnitude(x).is(Predicate::Less, whole).choose(with_sign_of(magnitude(x) + whole + -whole, x), x);
}

/// Of x times pi. Whole turns come off exactly first.
inline Term sine_of_turns(Term x) {
  const Term half_turns = nearest_even(x), rest = (x - half_turns) * std::numbers::pi;
  return magnitude(half_turns.apply(Opcode::RemF, {x.like(2)}))
      .is(Predicate::Equal, 1)
      .choose(rest.apply(Opcode::NegF), rest)
      .apply(Opcode::Sin);
}

/// With the coefficients from the constant term up.
inline Term polynomial(Term x, std::span<const double> coefficients) {
  Term sum = x.like(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;)
    sum = sum.apply(Opcode::Fma, {x, x.like(coefficients[i])});
  return sum;
}

using Formula = Term (*)(Term, Term);  ///< A function of one operand gets it twice.

/// Bessel, gamma and inverse error functions, by libdevice's names. They take and give f64.
const std::map<std::string_view, Formula>& special_functions();

}  // namespace anytile::triton
