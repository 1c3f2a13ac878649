// Series and expansions in f64, for libdevice's special functions. They have no branches, so each form is
// computed and one is chosen. That makes them slow, and accurate to about 1e-11 rather than to the last
// place.
#include <array>

#include "frontend/triton/term.h"

namespace anytile::triton {
namespace {

using std::numbers::pi;

/// The coefficients c[0] = first, c[k] = c[k - 1] * ratio(k).
template <typename Ratio>
std::vector<double> series(int count, double first, const Ratio& ratio) {
  std::vector<double> coefficients{first};
  for (int k = 1; k < count; ++k) coefficients.push_back(coefficients.back() * ratio(k));
  return coefficients;
}

/// Stirling's series, for x of 8 or more.
Term log_gamma_of_large(Term x) {
  constexpr std::array kTerms{1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
                              1.0 / 1188, -691.0 / 360360, 1.0 / 156};
  return (x - 0.5) * (logarithm(x) - 1) + (std::log(2 * pi) / 2 - 0.5) +
         polynomial(inverse(x * x), kTerms) / x;
}

/// Of a positive number. A small one is first moved up by 8.
Term log_gamma_of_positive(Term x) {
  Term product = x;
  for (int step = 1; step < 8; ++step) product = product * (x + step);
  const Term is_small = x.is(Predicate::Less, 8);
  const Term value =
      log_gamma_of_large(is_small.choose(x + 8, x)) - logarithm(is_small.choose(product, x.like(1)));
  return (x.is(Predicate::Equal, 1).apply(Opcode::OrI, {x.is(Predicate::Equal, 2)})).choose(x.like(0), value);
}

Term log_gamma(Term x) {
  const Term size = magnitude(x), value = log_gamma_of_positive(size);
  const Term reflected =
      x.like(std::log(pi)) - logarithm(magnitude(sine_of_turns(x))) - logarithm(size) - value;
  return size.is(Predicate::Equal, INFINITY).choose(size, x.is(Predicate::Less, 0).choose(reflected, value));
}

Term gamma_function(Term x) {
  const Term size = exponential(log_gamma(x)), is_whole = x.is(Predicate::Equal, nearest_even(x));
  const Term of_negative = is_whole.choose(x.like(NAN), with_sign_of(size, sine_of_turns(x)));
  return x.is(Predicate::Less, 0)
      .choose(of_negative, is_whole.choose(with_sign_of(nearest_even(size), x), size));
}

/// exp(x * x) * erfc(x). Past 25 the factors would overflow.
Term scaled_erfc(Term x) {
  const Term far =
      polynomial(inverse(x * x), series(8, std::numbers::inv_sqrtpi, [](int k) { return 0.5 - k; })) / x;
  return x.is(Predicate::Greater, 25).choose(far, exponential(x * x) * x.apply(Opcode::Erfc));
}

/// The y with erfc(y) = tail, for a tail of at most 1, and so erf(y) = rest. Each is exact where it is small.
Term solve_error_function(Term tail, Term rest) {
  // Winitzki's estimate is right to three digits, and each step of Newton's doubles that.
  constexpr double kShape = 0.147;
  const Term is_near_zero = rest.is(Predicate::Less, 0.5);
  const Term log = logarithm(tail * (rest + 1)), half = log * 0.5 + 2 / (pi * kShape);
  Term y = is_near_zero.choose(
      polynomial(rest * rest, std::array{1.0, pi / 12, 7 * pi * pi / 480}) * rest * (std::sqrt(pi) / 2),
      root(root(half * half - log * (1 / kShape)) - half));
  for (int step = 0; step < 3; ++step) {
    const Term left = y.apply(Opcode::Erfc);
    const Term excess = is_near_zero.choose(rest - y.apply(Opcode::Erf), logarithm(left / tail) * left);
    y = y + excess * exponential(y * y * 0.5) * exponential(y * y * 0.5) * (std::sqrt(pi) / 2);
  }
  return tail.is(Predicate::Equal, 0).choose(y.like(INFINITY), y);
}

Term inverse_erfc(Term x) {
  const Term rest = x.like(1) - x;
  return with_sign_of(solve_error_function(is_negative(rest).choose(x.like(2) - x, x), magnitude(rest)),
                      rest);
}

/// Hankel's expansions in 1 / x have these coefficients.
std::vector<double> hankel_terms(int order) {
  return series(24, 1, [&](int k) { return (4.0 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k); });
}

/// Of (x / 2)^2, for I. J has its negative for the variable.
std::vector<double> bessel_terms(int order, int count) {
  return series(count, 1, [&](int k) { return 1.0 / (k * (k + order)); });
}

template <int kOrder>
Term modified_bessel(Term x, Term /*again*/) {
  const Term size = magnitude(x), half_power = exponential(size * 0.5);
  const Term near = polynomial(x * x * 0.25, bessel_terms(kOrder, 36)) * (kOrder ? size * 0.5 : x.like(1));
  const Term far = half_power * polynomial(negative(inverse(size)), hankel_terms(kOrder)) /
                   root(size * (2 * pi)) * half_power;
  const Term value =
      size.is(Predicate::Equal, INFINITY).choose(size, size.is(Predicate::Less, 18).choose(near, far));
  return kOrder ? with_sign_of(value, x) : value;
}

/// J and Y of a number that is not negative.
std::array<Term, 2> bessel_pair(Term x, int order) {
  const Term square = x * x * -0.25, leading = order ? x * 0.5 : x.like(1);
  std::vector<double> terms = bessel_terms(order, 32);
  const Term first = polynomial(square, terms) * leading;
  double harmonic = order;  // The sum of the harmonic numbers of k and of k + order.
  for (int k = 0; k < std::ssize(terms); ++k, harmonic += 1.0 / k + 1.0 / (k + order)) terms[k] *= harmonic;
  Term second =
      (first * (logarithm(x * 0.5) + std::numbers::egamma) - polynomial(square, terms) * leading * 0.5) *
      (2 / pi);
  if (order) second = x.is(Predicate::Equal, 0).choose(x.like(-INFINITY), second - inverse(x) * (2 / pi));

  std::array<std::vector<double>, 2> parts;
  for (int k = 0; const double term : hankel_terms(order)) parts[k++ % 2].push_back(term);
  const Term small = negative(inverse(x * x)), scale = inverse(root(x * pi));
  const Term p = polynomial(small, parts[0]) * scale, q = polynomial(small, parts[1]) * scale / x;
  // The phase is x less an odd multiple of pi / 4, which the sum and the difference apply without rounding
  // it.
  const Term sum = x.apply(Opcode::Sin) + x.apply(Opcode::Cos),
             difference = x.apply(Opcode::Sin) - x.apply(Opcode::Cos);
  const Term cosine = order ? difference : sum, sine = order ? negative(sum) : difference;
  const auto either = [&](Term near, Term far) {
    return x.is(Predicate::Less, 13).choose(near, x.is(Predicate::Equal, INFINITY).choose(x.like(0), far));
  };
  return {either(first, p * cosine - q * sine), either(second, p * sine + q * cosine)};
}

}  // namespace

const std::map<std::string_view, Formula>& special_functions() {
  static const std::map<std::string_view, Formula> all{
      {"lgamma", [](Term x, Term) { return log_gamma(x); }},
      {"tgamma", [](Term x, Term) { return gamma_function(x); }},
      {"erfcx", [](Term x, Term) { return scaled_erfc(x); }},
      {"erfinv",
       [](Term x, Term) {
         return with_sign_of(solve_error_function(x.like(1) - magnitude(x), magnitude(x)), x);
       }},
      {"erfcinv", [](Term x, Term) { return inverse_erfc(x); }},
      {"normcdfinv", [](Term x, Term) { return inverse_erfc(x * 2) * -std::numbers::sqrt2; }},
      {"cyl_bessel_i0", modified_bessel<0>},
      {"cyl_bessel_i1", modified_bessel<1>},
      {"j0", [](Term x, Term) { return bessel_pair(magnitude(x), 0)[0]; }},
      {"j1", [](Term x, Term) { return bessel_pair(magnitude(x), 1)[0] * with_sign_of(x.like(1), x); }},
      {"y0", [](Term x, Term) { return bessel_pair(x, 0)[1]; }},
      {"y1", [](Term x, Term) { return bessel_pair(x, 1)[1]; }}};
  return all;
}

}  // namespace anytile::triton
