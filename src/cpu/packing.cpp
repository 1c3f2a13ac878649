#include "cpu/packing.h"

#include "cpu/loops.h"
#include "cpu/transposes.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Value;

/// Looks up a slot of the operand cache. `stamp` identifies the tile block. A slot that this tile block has
/// used may still be queued, so it is never replaced. A loop with more iterations than its line has slots
/// therefore keeps its first operands cached.
const Helper kLookUp{
    R"(static __attribute__((noinline)) i32 at_look_up(u64* used, u64* known, const u64* key, i64 words, u64 stamp) {  // 0: found; 1: fill it; 2: busy
  i32 is_same = *used != 0;
  for (i64 i = 0; is_same && i < words; ++i) is_same = known[i] == key[i];
  if (!is_same && *used == stamp) return 2;
  *used = stamp;
  for (i64 i = 0; !is_same && i < words; ++i) known[i] = key[i];
  return !is_same;
})"};

/// The line whose first slot has this key, or else the one that has gone unused for longest.
const Helper kChooseLine{
    R"(static __attribute__((noinline)) i64 at_choose_line(const u64* used, const u64* known, const u64* key, i64 words, i64 lines, i64 slots) {
  i64 oldest = 0;
  for (i64 line = 0; line < lines; ++line) {
    if (used[line * slots] && !__builtin_memcmp(known + line * slots * words, key, 8 * words)) return line;
    if (used[line * slots] < used[oldest * slots]) oldest = line;
  }
  return oldest;
})"};

Expr has_several_blocks(uint8_t axes) {
  std::vector<Expr> tests;
  for (size_t axis = 0; axis < 3; ++axis)
    if (axes >> axis & 1) tests.push_back(format("grid_{} > 1", "xyz"[axis]));
  return tests.empty() ? "1" : format("({})", fmt::join(tests, " || "));
}

Run part_of_row(const Context& context, const MmaOperand& operand, const Expr& row, const Expr& column,
                int64_t length) {
  const size_t last = context.type(operand.mma.result()).rank() - 1;
  return {last == 2 ? Coordinates{operand.batch, row, column} : Coordinates{row, column}, last, length};
}

/// Writes one row of words of a panel of B, each from several rows of elements.
void interleave(Context& context, const MmaOperand& operand, std::span<const Run> rows, const Expr& to) {
  const Value value = operand.mma.operands[1];
  const ir::Scalar own = context.type(value).scalar(), packed = operand.kernel.packed;
  for (const Run& row : rows) {
    const std::set<Expr> before = context.prefetched;
    prefetch(context, row, value);
    if (&row != &rows.back()) context.prefetched = before;
  }
  repeat(context.out, std::to_string(rows[0].length), true, [&](const Expr& column) {
    std::vector<Expr> parts;
    for (const Run& row : rows) {
      const Expr element = context.tiles.element(value, row.at(column));
      parts.push_back(format(
          "(u32){} << {}",
          packed == own ? element
                        : narrow(packed, widen(own, element, operand.mma.attrs.flag(ir::Attr::SignedRhs))),
          parts.size() * ir::bit_width(packed)));
    }
    context.out.emit("((u32*)({}))[{}] = {};", to, column, fmt::join(parts, " | "));
  });
}

/// B is packed row by row, which reads memory in order.
void pack_b(Context& context, const MmaOperand& operand, const Expr& to) {
  const Microkernel& kernel = operand.kernel;
  const int64_t words = kernel.k / kernel.per_word, width = kernel.panel_width;
  repeat(context.out, std::to_string(words), false, [&](const Expr& word) {
    repeat(context.out, std::to_string(kernel.columns / width), false, [&](const Expr& panel) {
      std::vector<Run> rows;
      for (int64_t i = 0; i < kernel.per_word; ++i)
        rows.push_back(part_of_row(context, operand, format("({} * {} + {})", word, kernel.per_word, i),
                                   format("{} * {}", panel, width), width));
      const Expr place = format("{} + ({} * {} + {}) * {}", to, panel, words, word, width * kernel.per_word);
      if (kernel.per_word > 1) return interleave(context, operand, rows, place);
      write_run(context, rows[0], operand.mma.operands[1], place, {}, kernel.packed,
                operand.mma.attrs.flag(ir::Attr::SignedRhs));
    });
  });
}

void pack_a(Context& context, const MmaOperand& operand, const Expr& to) {
  const Microkernel& kernel = operand.kernel;
  repeat(context.out, std::to_string(kernel.rows), false, [&](const Expr& row) {
    write_run(context, part_of_row(context, operand, row, "0", kernel.k), operand.mma.operands[0],
              format("{} + {} * {}", to, row, kernel.k), {}, kernel.packed,
              operand.mma.attrs.flag(ir::Attr::Signed));
  });
}

void pack(Context& context, const MmaOperand& operand, const Expr& to) {
  const Value value = operand.mma.operands[operand.number];
  context.out.nest([&] {
    along(context, context.type(value).rank() - 1, value,
          [&] { operand.number == 0 ? pack_a(context, operand, to) : pack_b(context, operand, to); });
  });
}

/// Points `packed` at the operand's slot, unless that is busy. Returns whether the operand must still be
/// packed.
Expr look_up(Context& context, const CachedOperand& cached, const Expr& packed, ir::Scalar scalar,
             int64_t size) {
  Code& out = context.out;
  std::vector<Expr> tags;
  for (const ir::Op* load : cached.loads)
    tags.insert(tags.end(), context.places[load].begin(), context.places[load].end());
  const int64_t slots = cached.lines * cached.slots_in_line;
  const Expr used = out.reserve_cleared("used", "u64", 8 * slots),
             known = out.reserve("known", "u64", 8 * slots * std::ssize(tags));
  const Expr key = out.fresh("key"), trip = cached.loop ? context.trips.at(cached.loop) : "0";
  out.emit("const u64 {}[] = {{(u64){}}};", key, fmt::join(tags, ", (u64)"));
  Expr line = "0";
  if (cached.lines > 1) {
    out.declare_at_entry(format("i64 {} = 0;", line = out.fresh("line")));
    out.emit("if ({} == 0) {} = {}({}, {}, {}, {}, {}, {});", trip, line, out.add_helper(kChooseLine), used,
             known, key, tags.size(), cached.lines, cached.slots_in_line);
  }
  const Expr slot = out.let("u64", "slot", format("{0} * {1} + {2} % {1}", line, cached.slots_in_line, trip));
  const Expr state = out.let("i32", "state",
                             format("{0} ? {1}({2} + {3}, {4} + {3} * {5}, {6}, {5}, block + 1) : 2",
                                    has_several_blocks(cached.repeats_along), out.add_helper(kLookUp), used,
                                    slot, known, tags.size(), key));
  out.emit("if ({} < 2) {} = {} + {} * {};", state, packed,
           out.reserve("kept", c_type({scalar}), size * ir::byte_size(scalar) * slots), slot, size);
  return state + " > 0";
}

}  // namespace

Expr packed_operand(Context& context, const MmaOperand& operand, int64_t capacity, const Expr& place) {
  Code& out = context.out;
  const Microkernel& kernel = operand.kernel;
  const Value value = operand.mma.operands[operand.number];
  const std::string_view element = c_type({kernel.packed});
  const int64_t size = (operand.number == 0 ? kernel.rows : kernel.columns) * kernel.k;
  if (const std::optional<Buffer>& buffer = context.tiles.buffer(value);
      operand.number == 0 && capacity == 1 && kernel.packed == context.type(value).scalar() && buffer &&
      buffer->is_own)
    return format("{} + {} * {}", buffer->pointer, operand.batch, size);

  Expr packed = out.fresh("packed");
  out.emit("{}* {} = {} + {} * {};", element, packed,
           out.reserve("fresh", element, size * ir::byte_size(kernel.packed) * capacity), place, size);
  out.note_variable(packed, format("{}*", element));
  out.open(ScopeKind::Plain,
           operand.cached ? format("if ({})", look_up(context, *operand.cached, packed, kernel.packed, size))
                          : "");
  pack(context, operand, packed);
  out.close();
  return packed;
}

}  // namespace anytile::codegen::cpu
