#include "codegen/emit/scalar.h"
#include "codegen/emit/source_writer.h"
#include "cpu/helpers.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;

/// The lanes of a shuffle, as a list for `at_shuffle`.
template <typename Rule>
std::string lanes_by(int64_t count, const Rule& rule) {
  std::vector<int64_t> lanes(count);
  for (int64_t i = 0; i < count; ++i) lanes[i] = rule(i);
  return format("{}", fmt::join(lanes, ", "));
}

/// `f32 at_NAME_of(const f32* x, i64 count)`, where `count` is a power of two and fills at least a vector.
/// Four independent chains hide the latency of `at_NAME`.
Helper row_reduction(std::string_view name, std::string_view start, int64_t lanes,
                     std::string_view last_step) {
  std::string folds;
  for (int64_t half = lanes / 2; half > 0; half /= 2)
    folds += format("  a = at_{}(a, at_shuffle(at_words, a, a, {}));\n", name,
                    lanes_by(lanes, [&](int64_t i) { return i ^ half; }));
  return {format(R"(f32 at_{0}_of(const f32* x, i64 count) {{
  const at_floats* const v = (const at_floats*)x;
  at_floats a = {1} - (at_floats){{0}}, b = a, c = a, d = a;
  for (i64 i = 0; i < count / {2}; i += 4) {{
    a = at_{0}(v[i], a);
    if (count > {2}) b = at_{0}(v[i + 1], b);
    if (count > 2 * {2}) {{ c = at_{0}(v[i + 2], c); d = at_{0}(v[i + 3], d); }}
  }}
  a = at_{0}(at_{0}(a, b), at_{0}(c, d));
{3}  return {4};
}})",
                 name, start, lanes, folds, last_step)};
}

/// `at_running_sums_TYPE`, which writes prefix sums and returns the last.
Helper running_sums(int bits, int64_t vector_bytes) {
  const int64_t lanes = vector_bytes * 8 / bits;
  std::string steps;
  for (int64_t shift = 1; shift < lanes; shift *= 2)
    steps += format("    v += at_shuffle(words, v, nothing, {});\n",
                    lanes_by(lanes, [&](int64_t i) { return i < shift ? lanes + i : i - shift; }));
  return {format(R"(f{3} at_running_sums_f{3}(f{3}* to, const f{3}* from, i64 count, f{3} start) {{
  typedef f{3} floats __attribute__((vector_size({4}), aligned(1), may_alias));
  typedef u{3} words __attribute__((vector_size({4}), unused));
  const floats nothing = -(floats){{0}};
  floats before = start + nothing;
  for (i64 i = 0; i < count; i += {0}) {{
    floats v = *(const floats*)(from + i);
{1}    *(floats*)(to + i) = before + v;
    before += at_shuffle(words, v, v, {2});
  }}
  return before[0];
}})",
                 lanes, steps, lanes_by(lanes, [&](int64_t) { return lanes - 1; }), bits, vector_bytes)};
}

/// Adds the helpers for max or min. The vector comparison skips NaN, but cannot tell -0 from +0, or its start
/// value from a row of NaN. Those rare results are computed again by a scalar loop.
void add_extreme(std::string_view name, char comparison, std::string_view start, int64_t lanes,
                 std::vector<Helper>& helpers) {
  helpers.insert(
      helpers.end(),
      {{format(R"(at_floats at_{}(at_floats x, at_floats so_far) {{
  const at_words wins = (at_words)(x {} so_far);
  return (at_floats)((wins & (at_words)x) | (~wins & (at_words)so_far));
}})",
               name, comparison)},
       {format(R"(static __attribute__((noinline, cold)) f32 at_careful_{0}(const f32* x, i64 count) {{
  f32 result = x[0];
  for (i64 i = 1; i < count; ++i) result = at_{0}_f32(result, x[i]);
  return result;
}})",
               name)},
       row_reduction(name, start, lanes,
                     format("a[0] == 0 || a[0] == {} ? at_careful_{}(x, count) : a[0]", start, name))});
}

/// Adds the totals of four vectors to four floats. It interleaves them within each 16 bytes, and then folds
/// those pieces.
Helper four_totals(int64_t lanes) {
  const auto fold = [&](char x, char y, int64_t width) {
    const auto part = [&](int64_t start) {
      return format("at_shuffle(at_words, {}, {}, {})", x, y, lanes_by(lanes, [&](int64_t i) {
                      return i / width % 2 * lanes + i / 4 * 4 + start + (width == 1 ? i % 4 / 2 : i % 2);
                    }));
    };
    return format("  {} = {} + {};\n", x, part(0), part(2));
  };
  std::string steps = fold('a', 'b', 1) + fold('c', 'd', 1) + fold('a', 'c', 2);
  for (int64_t half = lanes / 2; half >= 4; half /= 2)
    steps += format("  a += at_shuffle(at_words, a, a, {});\n",
                    lanes_by(lanes, [&](int64_t i) { return i ^ half; }));
  return {format(R"(void at_add_totals(f32* to, at_floats a, at_floats b, at_floats c, at_floats d) {{
  typedef f32 four __attribute__((vector_size(16), aligned(4), may_alias));
{}  *(four*)to += (four){{a[0], a[1], a[2], a[3]}};
}})",
                 steps)};
}

void add_x86(const Target& target, std::vector<Helper>& helpers) {
  helpers.insert(
      helpers.end(),
      {{R"(#define at_asm_stream(to, vector) __asm__("vmovntps %1, %0" : "=m"(*(to)) : "v"(vector)))"},
       {R"(#define at_asm_end_streams() __asm__ volatile("sfence" ::: "memory"))"},
       four_totals(target.vector_bytes / 4),
       // Only whole cache lines get non-temporal stores: memory would have to read and merge a partial line.
       {R"(i64 at_stream(void* to, const void* from, i64 done, i64 ready) {  // in bytes; `done` starts at the first line
  for (; done + 64 <= ready; done += 64)
    for (i64 i = 0; i < 64; i += sizeof(at_floats))
      at_asm_stream((at_floats*)((char*)to + done + i), *(const at_floats*)((const char*)from + done + i));
  return done;
})"},
       {R"(static void at_end_stream(void* to, const void* from, i64 done, i64 bytes) {
  const i64 head = at_lesser(-(u64)to % 64, bytes), end = at_stream(to, from, done, bytes);
  if (head > 0) __builtin_memcpy(to, from, head);
  if (end >= bytes) return;
  __builtin_memcpy((char*)to + end, (const char*)from + end, bytes - end);
  at_prefetch((char*)to + 2 * bytes);  // the next run will end in part of a line too
})"}});
}

Helper padding_helper(int bits) {
  return {format(
      R"(static __attribute__((noinline)) void at_pad_{0}(void* to, const void* from, i64 inside, i64 length, u{0} padding) {{
  typedef u{0} vector __attribute__((vector_size(16), aligned(1), may_alias));
  u{0}* const row = to;
  if (inside > 0) __builtin_memcpy(to, from, inside * sizeof padding);
  for (; inside + 16 / (i64)sizeof padding <= length; inside += 16 / sizeof padding) *(vector*)(row + inside) = padding + (vector){{0}};
  for (; inside < length; ++inside) row[inside] = padding;
}})",
      bits)};
}

}  // namespace

std::vector<Helper> vector_helpers(const Target& target) {
  const int64_t lanes = target.vector_bytes / 4;
  std::vector<Helper> helpers{
      {format("typedef f32 at_floats __attribute__((vector_size({}), aligned(1), may_alias));",
              target.vector_bytes)},
      {format("typedef u32 at_words __attribute__((vector_size({}), aligned(1), may_alias));",
              target.vector_bytes)},
      {R"(#ifdef __clang__
#define at_shuffle(Lanes, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define at_shuffle(Lanes, a, b, ...) __builtin_shuffle(a, b, (Lanes){__VA_ARGS__})
#endif)"},
      {"#define at_prefetch(place) __builtin_prefetch(place, 0, 2)  // as far as L2"},
      {"i64 at_lesser(i64 a, i64 b) { return a < b ? a : b; }"},
      {"at_floats at_sum(at_floats a, at_floats b) { return a + b; }"},
      row_reduction("sum", "-0.0f", lanes, "a[0]"),
      running_sums(32, target.vector_bytes),
      running_sums(64, target.vector_bytes),
  };
  for (const int bits : {8, 16, 32, 64}) helpers.push_back(padding_helper(bits));
  add_extreme("max", '>', "-__builtin_inff()", lanes, helpers);
  add_extreme("min", '<', "__builtin_inff()", lanes, helpers);
  if (target.has_avx()) add_x86(target, helpers);
  if (target.name == "armv8-a")
    helpers.insert(
        helpers.end(),
        {{"f32 at_from_f16(u16 x) { union { u16 bits; __fp16 number; } both = {x}; return both.number; }"},
         {"u16 at_to_f16(f32 x) { union { __fp16 number; u16 bits; } both = {x}; return both.bits; }"}});
  return helpers;
}

/// Transposes squares of vectors in two stages: it interleaves elements within each 16 bytes, which every
/// processor does fast, and then exchanges those 16-byte pieces.
Helper transpose_helper(const Target& target, int element_bytes, int64_t rows, int64_t columns) {
  const int64_t side = std::min({int64_t{target.vector_bytes / element_bytes}, int64_t{16}, rows, columns}),
                piece = std::min<int64_t>(side, 16 / element_bytes);
  const std::string element = format("u{}", 8 * element_bytes);
  SourceWriter out;
  out.open(
      format("static __attribute__((noinline)) void at_transpose_{0}_{1}x{2}_(void* to, i64 to_stride, const "
             "void* from, i64 "
             "from_stride)",
             element, rows, columns));
  out.line(format("typedef {} vector __attribute__((vector_size({}), aligned(1), may_alias));", element,
                  side * element_bytes));
  out.open(
      format("for (i64 i = 0; i < {0}; i += {2}) for (i64 j = 0; j < {1}; j += {2})", rows, columns, side));
  int step = 0;
  for (int64_t i = 0; i < side; ++i)
    out.line(format("const vector v0_{0} = *(const vector*)((const {1}*)from + (i + {0}) * from_stride + j);",
                    i, element));
  const auto shuffle = [&](int64_t to, int64_t first, int64_t second, const auto& rule) {
    out.line(format("const vector v{0}_{1} = at_shuffle(vector, v{2}_{3}, v{2}_{4}, {5});", step + 1, to,
                    step, first, second, lanes_by(side, rule)));
  };
  for (; (1 << step) < piece; ++step)
    for (int64_t i = 0; i < side; ++i) {
      const int64_t first = i / piece * piece + i % piece / 2, start = i % 2 * piece / 2;
      shuffle(i, first, first + piece / 2,
              [&](int64_t j) { return j % 2 * side + j / piece * piece + start + j % piece / 2; });
    }
  for (int64_t half = piece; half < side; half *= 2, ++step)
    for (int64_t i = 0; i < side; ++i)
      shuffle(i, i & ~half, i | half,
              [&](int64_t j) { return (j & half ? side : 0) + (j & ~half) + (i & half); });
  for (int64_t i = 0; i < side; ++i)
    out.line(format("*(vector*)(({}*)to + (j + {}) * to_stride + i) = v{}_{};", element, i, step, i));
  out.close();
  out.close();
  return {out.text()};
}

}  // namespace anytile::codegen::cpu
