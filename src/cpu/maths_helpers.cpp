// The polynomials are minimax fits, with each coefficient rounded before the next was fitted.
#include "cpu/helpers.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

/// `coefficients` start with the constant term.
Helper polynomial(std::string_view name, std::initializer_list<std::string_view> coefficients) {
  std::string sum;
  for (auto next = std::rbegin(coefficients); next != std::rend(coefficients); ++next)
    sum = sum.empty() ? fmt::format("{}f", *next) : fmt::format("at_multiply_add({}, x, {}f)", sum, *next);
  return {fmt::format("f32 at_{}_series(f32 x) {{ return {}; }}", name, sum)};
}

}  // namespace

std::vector<Helper> maths_helpers() {
  return {
      {R"(f32 at_multiply_add(f32 a, f32 b, f32 c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
})"},
      {R"(f32 at_clamp(f32 x, f32 least, f32 most) {  // keeps NaN
  const f32 above = least > x ? least : x;
  return most < above ? most : above;
})"},
      {"f32 at_with_sign_of(f32 size, f32 x) { return at_float32(at_bits32(size) ^ (at_bits32(x) & "
       "0x80000000u)); }"},
      // Adding this constant rounds to an integer n, and leaves n + 254 in the lowest bits.
      {"#define at_rounder 12583166.0f"},
      // Multiplies by 2^n in two steps, since 2^n may not be a normal number. The first step gives 0 for n =
      // -191, with no slow underflow.
      {R"(f32 at_scale(f32 size, f32 rounded, f32 x) {
  const f32 last = x < 0 ? 0x1p-64f : 0x1p64f;
  return size * at_float32((at_bits32(rounded) << 23) - at_bits32(last)) * last;
})"},
      polynomial("exp",
                 {"1.0", "1.0", "0.49999994", "0.16666521", "0.041668262", "0.00836867", "0.0013821024"}),
      {R"(f32 at_exp_f32(f32 x) {
  const f32 y = at_clamp(x, -132.4f, 89.0f);
  const f32 rounded = at_multiply_add(y, 1.44269504f, at_rounder), n = rounded - at_rounder;
  const f32 rest = at_multiply_add(n, -1.42860677e-6f, at_multiply_add(n, -0.693145752f, y));
  return at_scale(at_exp_series(rest), rounded, y);
})"},
      polynomial("exp2", {"1.0", "0.6931472", "0.24022648", "0.055503596", "0.009618499", "0.001339097",
                          "0.0001532931"}),
      {R"(f32 at_exp2_f32(f32 x) {
  const f32 y = at_clamp(x, -191.0f, 129.0f), rounded = y + at_rounder;
  return at_scale(at_exp2_series(y - (rounded - at_rounder)), rounded, y);
})"},
      polynomial("fraction", {"1.0", "0.69314706", "0.24022909", "0.055486184", "0.009673775", "0.001248229",
                              "0.00021565972"}),
      {R"(f32 at_flushed_exp2(f32 x) {  // rounding down makes the scale 0 or infinite exactly where the result is
  const f32 y = at_clamp(x, -127.0f, 128.0f), n = __builtin_floorf(y);
  return at_fraction_series(y - n) * at_float32(at_bits32(n + (at_rounder - 127)) << 23);
})"},
      {R"(f32 at_split(f32 x, f32* exponent) {  // x = (1 + result) * 2^exponent, with |result| <= 1/3
  const u32 bits = at_bits32(x * (x < 0x1p-126f ? 0x1p23f : 1.0f));
  const i32 whole = (i32)(bits - 0x3f2aaaabu) >> 23;
  *exponent = (f32)whole - (x < 0x1p-126f ? 23.0f : 0.0f);
  return at_float32(bits - ((u32)whole << 23)) - 1.0f;
})"},
      {R"(f32 at_logarithm(f32 x, f32 if_ordinary) {
  const f32 special = x == 0 ? -__builtin_inff() : x > 0 ? x : __builtin_nanf("");
  return at_bits32(x) - 1 < 0x7f7fffffu ? if_ordinary : special;
})"},
      polynomial("log", {"-0.49999937", "0.333332", "-0.2500775", "0.20011073", "-0.1641703", "0.13997135",
                         "-0.15383598", "0.14020583"}),
      {R"(f32 at_log_f32(f32 x) {
  f32 exponent;
  const f32 f = at_split(x, &exponent);
  return at_logarithm(x, at_multiply_add(exponent, 0.693147182f, at_multiply_add(at_log_series(f) * f, f, f)));
})"},
      polynomial("log2", {"0.44269504", "-0.7213475", "0.48090184", "-0.36067444", "0.2884691", "-0.240499",
                          "0.20510647", "-0.17778963", "0.18843895", "-0.17742749"}),
      {R"(f32 at_log2_f32(f32 x) {
  f32 exponent;
  const f32 f = at_split(x, &exponent);
  return at_logarithm(x, exponent + at_multiply_add(at_log2_series(f), f, f));
})"},
      polynomial("tanh", {"-0.33333316", "0.13332726", "-0.053895276", "0.021460991", "-0.0076715946",
                          "0.0017455011"}),
      {R"(f32 at_tanh_f32(f32 x) {
  const f32 size = at_clamp(__builtin_fabsf(x), 0.0f, 10.0f), square = size * size;
  const f32 near = at_multiply_add(at_tanh_series(square) * square, size, size);
  const f32 far = 1.0f - 2.0f / (at_exp_f32(size + size) + 1.0f);
  return at_with_sign_of(size < 0.75f ? near : far, x);
})"},
      polynomial("erf", {"0.12837917", "-0.3761263", "0.11283618", "-0.026855126", "0.005190734",
                         "-0.00080307614", "7.920368e-05"}),
      polynomial("log2_of_erfc", {"-2.6684167", "-3.8072214", "-1.2164017", "-0.059698768", "0.0139460135",
                                  "-0.0023766863", "0.0001954663"}),
      {R"(f32 at_erf_f32(f32 x) {
  const f32 size = at_clamp(__builtin_fabsf(x), 0.0f, 4.0f);
  const f32 near = at_multiply_add(at_erf_series(size * size), size, size);
  const f32 far = 1.0f - at_flushed_exp2(at_log2_of_erfc_series(size - 1.0f));
  return at_with_sign_of(size < 1.0f ? near : far, x);
})"},
      {"f64 at_part_turn(f64 turns) { return turns - __builtin_rint(turns); }"},
      // 1 / 2pi comes in pieces of 29 bits, whose products with any f32 are exact in f64.
      {R"(f64 at_sine(f32 size, f64 half_turns_ahead) {
  const f64 x = size, a = at_part_turn(x * 0x145f306dp-31), b = at_part_turn(x * 0x19391054p-60),
            c = at_part_turn(x * 0x14fe13abp-89), d = at_part_turn(x * 0x1d1f534dp-118),
            e = at_part_turn(x * 0x1b81b6c5p-147), f = x * (0x5664f10p-176 + 0x1c820ff3p-205);
  const f64 rounded = 2 * (a + b + c + d + e) + half_turns_ahead + 0x1.8p52;
  const f64 r = 2 * (a - (rounded - 0x1.8p52 - half_turns_ahead) / 2 + b + c + d + e + f), u = r * r;
  const f64 sine = r * (3.1415926368953575 + u * (-5.1677096847947119 + u * (2.5500697262554617 +
                        u * (-0.59824212593068893 + u * 0.077560386043870722))));
  return at_float64(at_bits64(sine) ^ at_bits64(rounded) << 63);
})"},
      {"f32 at_sin_f32(f32 x) { return at_with_sign_of(at_sine(__builtin_fabsf(x), 0), x); }"},
      {"f32 at_cos_f32(f32 x) { return at_sine(__builtin_fabsf(x), 0.5); }"},
      {"f32 at_tan_f32(f32 x) { return at_with_sign_of(at_sine(__builtin_fabsf(x), 0) / "
       "at_sine(__builtin_fabsf(x), 0.5), x); }"},
      // These two are Taylor series, good to 32 bits or more.
      {R"(f64 at_wide_exp2(f64 x) {
  const f64 above = x < -200 ? -200 : x, y = above > 200 ? 200 : above, rounded = y + (0x1.8p52 + 1023);
  const f64 r = (y - (rounded - (0x1.8p52 + 1023))) * 0.6931471805599453;
  return at_float64(at_bits64(rounded) << 52) * (1 + r * (1 + r * (1.0 / 2 + r * (1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 +
         r * (1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320)))))))));
})"},
      {R"(f64 at_wide_log2(f32 x) {
  f32 exponent;
  const f64 f = at_split(x, &exponent), s = f / (2 + f), u = s * s;
  return at_logarithm(x, exponent) + 2.8853900817779268 * s * (1 + u * (1.0 / 3 + u * (1.0 / 5 + u * (1.0 / 7 + u * (1.0 / 9 +
         u * (1.0 / 11 + u * (1.0 / 13 + u * (1.0 / 15))))))));
})"},
      {R"(f32 at_cosh_f32(f32 x) {
  const f64 half = at_wide_exp2(__builtin_fabsf(x) * 1.4426950408889634 - 1);
  return half + 0.25 / half;
})"},
      {R"(f32 at_sinh_f32(f32 x) {
  const f64 size = __builtin_fabsf(x), u = size * size, half = at_wide_exp2(size * 1.4426950408889634 - 1);
  const f32 near = size * (1 + u * (1.0 / 6 + u * (1.0 / 120))), far = half - 0.25 / half;
  return at_with_sign_of(__builtin_fabsf(x) < 0.125f ? near : far, x);
})"},
      {R"(f32 at_pow_f32(f32 x, f32 y) {
  const f32 size = at_wide_exp2(y * at_wide_log2(__builtin_fabsf(x)));
  const f32 whole = __builtin_floorf(y), odd = __builtin_floorf(whole / 2) == whole / 2 ? 0.0f : x;
  const f32 of_fraction = (x < 0) & (x > -__builtin_inff()) ? __builtin_nanf("") : size;
  const f32 power = whole == y ? at_with_sign_of(size, odd) : of_fraction;
  return (y == 0) | (x == 1) | ((x == -1) & (__builtin_fabsf(y) == __builtin_inff())) ? 1.0f : power;
})"},
  };
}

}  // namespace anytile::codegen::cpu
