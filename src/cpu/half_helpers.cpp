// Whole vectors of narrow numbers, for `VectorRun`.
#include "cpu/helpers.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;

/// An fma of halves must round once. Rounding it to odd in f32 first keeps all that the second rounding
/// needs.
std::vector<Helper> odd_fmas(const Target& target) {
  if (target.vector_bytes == 64)
    return {
        {R"(#define at_asm_fma_down(c, a, b) __asm__("vfmadd231ps %{rd-sae%}, %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)))"},
        {R"(#define at_asm_fma_up(c, a, b) __asm__("vfmadd231ps %{ru-sae%}, %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)))"},
        {R"(at_floats at_odd_fmas_f16(at_floats a, at_floats b, at_floats c) {
  at_floats down = c, up = c;
  at_asm_fma_down(down, a, b);
  at_asm_fma_up(up, a, b);
  const at_words is_odd = (at_words)((at_ints)((at_words)down << 31) >> 31);
  return (at_floats)(((at_words)down & is_odd) | ((at_words)up & ~is_odd));
})"},
        {"#define at_odd_fmas_bf16(a, b, c) at_odd_fmas_f16(a, b, c)"}};
  return {
      {R"(#define at_asm_vfnmadd231ps(c, a, b) __asm__("vfnmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)))"},
      {R"(#define at_asm_times_sign(x, y) __asm__("vpsignd %1, %0, %0" : "+x"(x) : "x"(y)))"},
      {R"(at_floats at_fma_errors(at_floats a, at_floats b, at_floats c, at_floats sum) {  // right in sign, and never -0
  at_floats of_c = sum;  // One of the two terms is exact, and the other is zero or has the same sign.
  at_asm_vfnmadd231ps(of_c, a, b);
  return (c - of_c) + at_fmas(a, b, c - sum);
})"},
      {R"(at_floats at_to_odd(at_floats sum, at_floats error) {
  at_words step = ~(at_words)sum & 1;
  at_asm_times_sign(step, error);
  at_asm_times_sign(step, sum);
  return (at_floats)((at_words)sum + step);
})"},
      // Only a sum that lies halfway between two halves can be rounded the wrong way, and few do.
      {R"(#define at_asm_signs(bits, x) __asm__("vmovmskps %1, %0" : "=r"(bits) : "x"(x)))"},
      {"i32 at_has_none(at_ints tests) { i32 bits; at_asm_signs(bits, tests); return bits == 0; }"},
      {R"(at_floats at_odd_fmas_f16(at_floats a, at_floats b, at_floats c) {
  const at_floats sum = at_fmas(a, b, c);
  if (__builtin_expect(at_has_none((at_words)sum << 20 == 0), 1)) return sum;
  const at_floats error = at_fma_errors(a, b, c, sum);
  return at_to_odd(sum, (at_floats)((at_ints)error & (error == error)));
})"},
      {R"(at_floats at_odd_fmas_bf16(at_floats a, at_floats b, at_floats c) {  // The product may overflow, and the sum is then exact.
  const at_floats sum = at_fmas(a, b, c);
  if (__builtin_expect(at_has_none((at_words)sum << 16 == 0x80000000), 1)) return sum;
  const at_floats error = at_fma_errors(a, b, c, sum);
  return at_to_odd(sum, (at_floats)((at_ints)error & (error - error == 0)));
})"}};
}

}  // namespace

std::vector<Helper> half_helpers(const Target& target) {
  if (!target.has_avx()) return {};
  const int lanes = target.vector_bytes / 4;
  std::vector<Helper> helpers = odd_fmas(target);
  helpers.insert(
      helpers.end(),
      {{format("typedef i32 at_ints __attribute__((vector_size({})));", 4 * lanes)},
       {format("typedef u16 at_halves __attribute__((vector_size({}), aligned(1), may_alias));", 2 * lanes)},
       {format("typedef u8 at_bytes __attribute__((vector_size({}), aligned(1), may_alias));", lanes)},
       {R"(#define at_asm_widen_f16(to, from) __asm__("vcvtph2ps %1, %0" : "=v"(to) : "vm"(from)))"},
       {R"(#define at_asm_narrow_f16(to, from) __asm__("vcvtps2ph $0, %1, %0" : "=v"(to) : "v"(from)))"},
       {R"(#define at_asm_widen_bytes(to, from) __asm__("vpmovzxbd %1, %0" : "=v"(to) : "m"(from)))"},
       {R"(#define at_asm_widen_halves(to, from) __asm__("vpmovzxwd %1, %0" : "=v"(to) : "m"(from)))"},
       {R"(#define at_asm_vfmadd231ps(c, a, b) __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)))"},
       {"at_floats at_fmas(at_floats a, at_floats b, at_floats c) { at_asm_vfmadd231ps(c, a, b); return c; "
        "}"},
       {"at_words at_same_words(u32 x) { return x + (at_words){0}; }"},
       {"at_floats at_same_floats(f32 x) { return (at_floats)at_same_words(at_bits32(x)); }"},
       {"at_floats at_same_f16(u16 x) { const at_halves same = x + (at_halves){0}; at_floats wide; "
        "at_asm_widen_f16(wide, same); return wide; }"},
       {"at_words at_load_i8(const u8* from) { at_words wide; at_asm_widen_bytes(wide, *(const "
        "at_bytes*)from); return wide; }"},
       {"at_words at_load_i16(const u16* from) { at_words wide; at_asm_widen_halves(wide, *(const "
        "at_halves*)from); return wide; }"},
       {"at_words at_load_i32(const u32* from) { return *(const at_words*)from; }"},
       {"at_floats at_load_f16(const u16* from) { at_floats wide; at_asm_widen_f16(wide, *(const "
        "at_halves*)from); return wide; }"},
       {"at_floats at_load_bf16(const u16* from) { return (at_floats)(at_load_i16(from) << 16); }"},
       {"at_floats at_load_f32(const f32* from) { return *(const at_floats*)from; }"},
       {"at_floats at_plain_nans(at_floats x) { const at_words is_nan = (at_words)(x != x); return "
        "(at_floats)(((at_words)x & ~is_nan) | (is_nan & 0x7fff0000)); }"},
       {"at_words at_nearest_bf16(at_floats x) { return (at_words)x + 0x7fff + ((at_words)x >> 16 & 1); }"},
       {"at_floats at_round_bf16(at_floats x) { return (at_floats)(at_nearest_bf16(x) & 0xffff0000); }"},
       {"at_floats at_round_f16(at_floats x) { at_halves narrow; at_asm_narrow_f16(narrow, x); "
        "at_asm_widen_f16(x, narrow); return x; }"},
       {"void at_store_f32(f32* to, at_floats x) { *(at_floats*)to = x; }"},
       {"void at_store_f16(u16* to, at_floats x) { at_halves narrow; at_asm_narrow_f16(narrow, x); "
        "*(at_halves*)to = narrow; }"},
       {"void at_store_bf16(u16* to, at_floats x) { *(at_halves*)to = "
        "__builtin_convertvector(at_nearest_bf16(x) >> 16, at_halves); }"}});
  return helpers;
}

}  // namespace anytile::codegen::cpu
