#include "codegen/emit/prelude.h"

#include <map>
#include <vector>

#include "support/support.h"

namespace anytile::codegen {
namespace {

/// Each of these comes in two widths, with 32 and 64 for '$'.
constexpr std::array kHelpersByWidth{
    "u$ at_bits$(f$ x) { union { f$ number; u$ bits; } both; both.number = x; return both.bits; }",
    "f$ at_float$(u$ x) { union { f$ number; u$ bits; } both; both.bits = x; return both.number; }",
    // With no branch around a division, those by one number share its reciprocal.
    "u$ at_divide_u$(u$ a, u$ b) { return (b == 0 ? 0 : a) / (b == 0 ? 1 : b); }",
    "u$ at_remainder_u$(u$ a, u$ b) { return a % (b == 0 ? 1 : b); }",
    "u$ at_ceil_divide_u$(u$ a, u$ b) { return at_divide_u$(a, b) + (at_remainder_u$(a, b) != 0); }",
    "i$ at_divisor_i$(i$ b) { return (u$)b + 1 < 2 ? 1 : b; }",
    "u$ at_divide_i$(i$ a, i$ b) { return (u$)(a / at_divisor_i$(b)) * ((u$)b + 1 < 2 ? (u$)b : 1); }",
    "u$ at_remainder_i$(i$ a, i$ b) { return (u$)(a % at_divisor_i$(b)); }",
    "u$ at_floor_divide_i$(i$ a, i$ b) { return at_divide_i$(a, b) - (at_remainder_i$(a, b) != 0 && (a ^ b) "
    "< 0); }",
    "u$ at_ceil_divide_i$(i$ a, i$ b) { return at_divide_i$(a, b) + (at_remainder_i$(a, b) != 0 && (a ^ b) "
    ">= 0); }",
    R"(i32 at_room_i$(i$ extent, i$ index, i32 tile) {  // how much of tile number `index` is inside the extent
  const u$ whole = extent > 0 ? (u$)extent / tile : 0;
  return (u$)index < whole ? tile : (u$)index == whole && extent > 0 ? (i32)((u$)extent % tile) : 0;
})",
    R"(f$ at_max_f$(f$ a, f$ b) {  // ignores NaN; +0 is above -0
  const f$ larger = a > b || b != b ? a : b;
  return a == b ? at_float$(at_bits$(a) & at_bits$(b)) : larger;
})",
    R"(f$ at_min_f$(f$ a, f$ b) {
  const f$ smaller = a < b || b != b ? a : b;
  return a == b ? at_float$(at_bits$(a) | at_bits$(b)) : smaller;
})",
    R"(f$ at_nudge_f$(f$ near, f64 error, i32 mode) {  // from the nearest to a directed rounding of near + error
  const i32 is_negative = (i$)at_bits$(near) < 0, outward = mode == (is_negative ? 2 : 3);
  const f64 growth = is_negative ? -error : error;
  return at_float$(at_bits$(near) + (outward && growth > 0) - (!outward && growth < 0));
})",
    "f$ at_max_or_nan_f$(f$ a, f$ b) { return a != a || b != b ? a + b : at_max_f$(a, b); }",
    "f$ at_min_or_nan_f$(f$ a, f$ b) { return a != a || b != b ? a + b : at_min_f$(a, b); }",
};

// The conversions have no branches, so that loops over them vectorise.
constexpr std::array kHelpers{
    R"(u64 at_multiply_high(u64 a, u64 b) {
  const u64 low = (u64)(u32)a * (u32)b, middle = (a >> 32) * (u32)b + (low >> 32);
  return (a >> 32) * (b >> 32) + (middle >> 32) + (((u32)a * (b >> 32) + (u32)middle) >> 32);
})",
    "f32 at_flush(f32 x) { return at_bits32(x) & 0x7f800000u ? x : at_float32(at_bits32(x) & 0x80000000u); }",
    "f32 at_from_bf16(u16 x) { return at_float32((u32)x << 16); }",
    R"(u16 at_to_bf16(f32 x) {
  const u32 bits = at_bits32(x);
  return (u16)((x != x ? 0x7fff0000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
})",
    R"(f32 at_to_tf32(f32 x) {
  const u32 bits = at_bits32(x);
  return at_float32((x != x ? 0x7fffffffu : bits + 0xfffu + (bits >> 13 & 1)) & 0xffffe000u);
})",
    R"(f32 at_from_f16(u16 x) {
  const u32 size = x & 0x7fffu;
  const u32 normal = (size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u);
  const u32 subnormal = at_bits32((f32)(i32)size * (1.0f / 16777216.0f));
  return at_float32((size < 0x400u ? subnormal : normal) | ((u32)x & 0x8000u) << 16);
})",
    R"(u16 at_to_f16(f32 x) {
  const u32 bits = at_bits32(x), size = bits & 0x7fffffffu;
  const u32 normal = (size - 0x38000000u + 0xfffu + (size >> 13 & 1)) >> 13;
  const u32 subnormal = at_bits32(at_float32(size) + 0.5f) - 0x3f000000u;  // the sum rounds to f16's last place
  const u32 finite = size < 0x38800000u ? subnormal : normal < 0x7c00u ? normal : 0x7c00u;
  return (u16)((size > 0x7f800000u ? 0x7e00u : finite) | (bits >> 16 & 0x8000u));
})",
    R"(f32 at_odd_f32(f64 x) {  // rounds to odd, so that rounding again to a narrower type is right
  const f32 near = (f32)x;
  const u32 bits = at_bits32(near);
  if (near == x || x != x || bits & 1) return near;
  return at_float32((near < x) == (x > 0) ? bits + 1 : bits - 1);
})",
    R"(f32 at_odd_fma_f32(f32 a, f32 b, f32 c) {
  const f64 product = (f64)a * b, sum = product + c, part = sum - product;
  const f64 error = (product - (sum - part)) + (c - part);
  const u64 bits = at_bits64(sum);
  const u64 odd = (error > 0) == (sum > 0) ? bits | 1 : (bits - 1) | 1;
  return at_odd_f32(error < 0 || error > 0 ? at_float64(odd) : sum);
})",
    R"(f32 at_from_scale(u8 x) { return at_float32(x == 0 ? 0x400000u : x == 255 ? 0x7fc00000u : (u32)x << 23); })",
    R"(f32 at_decode(u32 x, i32 exponent_bits, i32 fraction_bits, u32 largest, u32 infinity) {  // see FloatFormat
  const u32 code = x & ((1u << (exponent_bits + fraction_bits)) - 1), rebias = 128 - (1 << (exponent_bits - 1));
  const u32 subnormal = at_bits32((f32)(i32)code * at_float32((rebias + 1 - fraction_bits) << 23));
  const u32 finite = code >> fraction_bits ? (code << (23 - fraction_bits)) + (rebias << 23) : subnormal;
  return at_float32((code <= largest ? finite : code == infinity ? 0x7f800000u : 0x7fc00000u) | (code == x ? 0 : 0x80000000u));
})",
    // A `mode` is an ir::Rounding: 0 nearest even, 1 toward zero, 2 down, 3 up, 7 nearest away.
    R"(u32 at_encode(f32 x, i32 exponent_bits, i32 fraction_bits, u32 largest, u32 overflow, u32 nan, u32 has_sign, i32 mode) {
  const u32 size = at_bits32(x) & 0x7fffffffu, sign = at_bits32(x) >> 31 & has_sign;
  const i32 exponent = size >> 23 ? size >> 23 : 1, field = exponent - (129 - (1 << (exponent_bits - 1)));
  const i32 dropped = 23 - fraction_bits - (field < 0 ? field : 0), shift = dropped < 25 ? dropped : 25;
  const u32 significand = size - ((exponent - 1) << 23), kept = significand >> shift;
  const u32 rest = significand - (kept << shift), tie = 1u << (shift - 1), outward = mode == (sign ? 2 : 3);
  const u32 up = mode == 0 ? rest + (kept & 1) > tie : mode == 7 ? rest >= tie : outward && rest != 0;
  const u32 code = fraction_bits == 0 && size <= 0x400000u ? 0 : ((field < 0 ? 0 : field) << fraction_bits) + kept + up;
  const u32 too_large = mode == 0 || mode == 7 || outward || size == 0x7f800000u ? overflow : largest;
  return size > 0x7f800000u ? nan : (code > largest ? too_large : code) | sign << (exponent_bits + fraction_bits);
})",
    R"(u32 at_encode_nearest(f32 x, i32 exponent_bits, i32 fraction_bits, u32 largest, u32 overflow, u32 nan) {  // as at_to_f16
  const u32 size = at_bits32(x) & 0x7fffffffu, rebias = 128 - (1 << (exponent_bits - 1)), dropped = 23 - fraction_bits;
  const u32 normal = (size - (rebias << 23) + (1u << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
  const u32 rounder = (rebias + 1 + dropped) << 23, subnormal = at_bits32(at_float32(size) + at_float32(rounder)) - rounder;
  const u32 code = size < (rebias + 1) << 23 ? subnormal : normal;
  return size > 0x7f800000u ? nan : (code > largest ? overflow : code) | at_bits32(x) >> 31 << (exponent_bits + fraction_bits);
})",
    R"(f32 at_round_f32(f64 x, i32 mode) { return at_nudge_f32((f32)x, x - (f32)x, mode); })",
    R"(f64 at_sum_error(f64 a, f64 b) { const f64 sum = a + b, part = sum - a; return (a - (sum - part)) + (b - part); })",
    R"(f64 at_directed(f64 near, f64 error, i32 is_finite, i32 mode) {  // is_finite: the exact result is
  return at_nudge_f64(near, !is_finite ? 0 : near - near == 0 ? error : -near, mode);
})",
    R"(f64 at_directed_add(f64 a, f64 b, i32 mode) {
  return a + b == 0 && mode == 2 ? -(-a - b) : at_directed(a + b, at_sum_error(a, b), a - a == b - b, mode);
})",
    R"(f64 at_directed_sub(f64 a, f64 b, i32 mode) { return at_directed_add(a, -b, mode); })",
    R"(f64 at_directed_mul(f64 a, f64 b, i32 mode) { return at_directed(a * b, MATHS(fma)(a, b, -(a * b)), a - a == b - b, mode); })",
    R"(f64 at_directed_div(f64 a, f64 b, i32 mode) {
  const f64 rest = MATHS(fma)(-(a / b), b, a);
  return at_directed(a / b, b < 0 ? -rest : rest, a - a == b - b && b != 0, mode);
})",
    R"(f64 at_directed_sqrt(f64 a, i32 mode) { const f64 near = MATHS(sqrt)(a); return at_nudge_f64(near, MATHS(fma)(-near, near, a), mode); })",
    R"(f64 at_directed_fma(f64 a, f64 b, f64 c, i32 mode) {  // the error term is Boldo and Muller's
  const f64 near = MATHS(fma)(a, b, c), high = a * b, low = MATHS(fma)(a, b, -high), part = c + low;
  if (near == 0 && low == 0) return at_directed_add(high, c, mode);
  const f64 error = (high + part - near + at_sum_error(high, part)) + at_sum_error(c, low);
  return at_directed(near, error, a - a == b - b && c - c == 0, mode);
})",
    "f32 at_odd_from_u64(u64 x) { return at_odd_f32((f64)(x >> 53 && x & 2047 ? (x | 2048) >> 11 << 11 : "
    "x)); }",
    "f32 at_odd_from_i64(i64 x) { return x < 0 ? -at_odd_from_u64(0 - (u64)x) : at_odd_from_u64(x); }",
};

constexpr std::string_view kIntegerTypes =
    R"(typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long u64;
typedef signed char i8; typedef short i16; typedef int i32; typedef long i64; typedef float f32;
)";

/// What CUDA and OpenCL C both have built in.
constexpr std::string_view kHipBuiltIns = R"(typedef u32 uint2 __attribute__((ext_vector_type(2)));
typedef u32 uint4 __attribute__((ext_vector_type(4)));
HELPER u32 min(u32 a, u32 b) { return a < b ? a : b; }
HELPER f32 fabs(f32 a) { return __builtin_fabsf(a); }
HELPER f32 fmax(f32 a, f32 b) { return __builtin_fmaxf(a, b); }
HELPER f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
HELPER f64 sqrt(f64 a) { return __builtin_sqrt(a); }
HELPER f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
)";

/// The next word that starts with "at_", at or after `position`, which moves past it.
std::string_view next_helper_name(std::string_view text, size_t& position) {
  constexpr std::string_view kWordCharacters = "abcdefghijklmnopqrstuvwxyz0123456789_";
  const size_t start = text.find("at_", position);
  if (start == std::string_view::npos) return {};
  position = text.find_first_not_of(kWordCharacters, start);
  return text.substr(start, position - start);
}

const std::vector<Helper>& portable_helpers() {
  static const std::vector<Helper> helpers = [] {
    std::vector<Helper> all;
    all.reserve(kHelpers.size() + 2 * kHelpersByWidth.size());
    for (const char* text : kHelpers) all.push_back({text});
    for (const char* width : {"32", "64"})
      for (std::string text : kHelpersByWidth) {
        for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at))
          text.replace(at, 1, width);
        all.push_back({text});
      }
    return all;
  }();
  return helpers;
}

/// Appends the helpers that `code` calls, each after the ones that it calls itself.
void append_used(std::string_view code, std::map<std::string_view, const Helper*>& unused, std::string& out) {
  size_t position = 0;
  for (auto name = next_helper_name(code, position); !name.empty(); name = next_helper_name(code, position)) {
    const auto entry = unused.extract(name);
    if (entry.empty()) continue;
    append_used(entry.mapped()->text, unused, out);
    const std::string& text = entry.mapped()->text;
    const bool is_whole = std::ranges::any_of(std::array{"#", "static ", "extern ", "typedef "},
                                              [&](const char* start) { return text.starts_with(start); });
    out += fmt::format("{}{}\n", is_whole ? "" : "HELPER ", text);
  }
}

}  // namespace

std::string_view Helper::name() const {
  size_t position = 0;
  const std::string_view first = next_helper_name(text, position);
  for (std::string_view word = first; !word.empty(); word = next_helper_name(text, position))
    if (position < text.size() && text[position] == '(') return word;
  return first;
}

std::string prelude(Dialect dialect, std::string_view code, std::span<const Helper> extra) {
  std::map<std::string_view, const Helper*> unused;
  for (const auto helpers : {std::span(portable_helpers()), extra})
    for (const Helper& helper : helpers) unused[helper.name()] = &helper;
  std::string helpers;
  append_used(code, unused, helpers);

  std::string out(kIntegerTypes);
  if (dialect == Dialect::OpenCl)
    out +=
        "#pragma OPENCL FP_CONTRACT OFF\n#ifdef cl_khr_fp64\ntypedef double f64;\n#endif\n"
        "#ifdef cl_khr_int64_base_atomics\n#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : "
        "enable\n#endif\ntypedef u64 "
        "address;\n";
  else
    out += "typedef double f64; typedef char* address;\n";
  out += dialect == Dialect::Cuda  ? "#define HELPER static __device__ __forceinline__\n"
         : dialect == Dialect::Hip ? "#define HELPER static inline __attribute__((device, always_inline))\n"
                                   : "#define HELPER static inline __attribute__((always_inline))\n";
  out +=
      fmt::format("#define MATHS(name) {}name\n#define GLOBAL {}\n",
                  dialect == Dialect::C ? "__builtin_##" : "", dialect == Dialect::OpenCl ? "__global" : "");
  if (dialect == Dialect::Hip) out += kHipBuiltIns;
  return out + helpers;
}

}  // namespace anytile::codegen
