// MMAs: both operands are packed, or found in the cache of packed operands, and a microkernel multiplies
// them.
#include "cpu/loop_lowering.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// Looks up a slot of the operand cache. `stamp` identifies the tile block. A slot that this tile block has
/// used may still be queued, so it is never replaced. A loop with more iterations than its line has slots
/// therefore keeps its first operands cached.
const Helper kLookUp{
    R"(i32 at_look_up(u64* used, u64* known, const u64* key, i64 words, u64 stamp) {  // 0: found; 1: fill it; 2: busy
  i32 is_same = *used != 0;
  for (i64 i = 0; is_same && i < words; ++i) is_same = known[i] == key[i];
  if (!is_same && *used == stamp) return 2;
  *used = stamp;
  for (i64 i = 0; !is_same && i < words; ++i) known[i] = key[i];
  return !is_same;
})"};

/// Rounding error grows with the number of additions to one accumulator. Adding it to a second accumulator
/// after this much K keeps both counts small, and costs about a quarter of a percent.
constexpr int64_t kKInRun = 2048;

/// `at_end_run_T` adds the accumulator to `earlier` and clears it. `at_end_runs_T` adds `earlier` back.
std::array<Helper, 2> run_helpers(std::string_view type) {
  return {
      Helper{format(
          R"(static __attribute__((noinline)) void at_end_run_{0}({0}* restrict earlier, {0}* restrict sums, i64 count, i32 is_first) {{
  for (i64 i = 0; i < count; ++i) {{
    earlier[i] = is_first ? sums[i] : earlier[i] + sums[i];
    sums[i] = -0.0f;
  }}
}})",
          type)},
      Helper{format(
          R"(static __attribute__((noinline)) void at_end_runs_{0}(const {0}* restrict earlier, {0}* restrict sums, i64 count) {{
  for (i64 i = 0; i < count; ++i) sums[i] += earlier[i];
}})",
          type)}};
}

Expr has_several_blocks(uint8_t axes) {
  std::vector<Expr> tests;
  for (size_t axis = 0; axis < 3; ++axis)
    if (axes >> axis & 1) tests.push_back(format("grid_{} > 1", "xyz"[axis]));
  return tests.empty() ? "1" : format("({})", fmt::join(tests, " || "));
}

}  // namespace

LoopLowering::Queue LoopLowering::declare_queue(int64_t capacity) {
  Queue queue{fresh("firsts"), fresh("seconds"), fresh("queued"), capacity};
  emit("const void *{0}[{3}], *{1}[{3}]; i64 {2} = 0;", queue.a_operands, queue.b_operands, queue.count,
       capacity);
  return queue;
}

/// If the accumulator only goes to one store, through element-wise operations, the part outside that store's
/// view need not be computed.
std::array<Expr, 2> LoopLowering::wanted_part(Value accumulator) {
  std::set<const Op*> ends;
  std::set<Value> seen{accumulator};
  for (std::vector<Value> work{accumulator}; !work.empty();) {
    const Value value = work.back();
    work.pop_back();
    for (const Op* user : dataflow().users(value))
      if (!user->is_elementwise())
        ends.insert(user);
      else if (seen.insert(user->result()).second)
        work.push_back(user->result());
  }
  const Op* store = ends.size() == 1 ? *ends.begin() : nullptr;
  if (!store || store->code != Opcode::StoreView ||
      dataflow().block_of(*store) != dataflow().block_of(accumulator))
    return {};
  std::array<Expr, 2> wanted;
  const std::vector<analysis::ViewAxis> axes = analysis::accessed_view(dataflow(), *store).axes;
  for (const size_t i : {0, 1}) {
    analysis::ViewAxis axis = axes[axes.size() - 2 + i];
    axis.index = dataflow().without_assumptions(axis.index);
    if (axis.extent.value) axis.extent.value = dataflow().without_assumptions(axis.extent.value);
    // A scalar that the kernel computes later has no C variable yet.
    if (!scalar(axis.index).empty() && (!axis.extent.value || !scalar(axis.extent.value).empty()))
      wanted[i] = room_along(axis);
  }
  return wanted;
}

/// Where a loop only accumulates an MMA, the operands of several iterations are queued and multiplied in one
/// call, which loads and stores the accumulator only once.
void LoopLowering::lower_mma_loop(const Op& loop) {
  const std::vector<Op>& body = loop.body().ops;
  const bool runs_to_its_end = std::none_of(body.begin(), body.end() - 1, analysis::may_jump_out) &&
                               body.back().code == Opcode::Continue;
  std::vector<const Op*> gathered;
  for (size_t i = 0; runs_to_its_end && i < loop.carried().size(); ++i) {
    const Value before = loop.carried()[i], after = body.back().operands[i];
    const Op* op = dataflow().definition(after);
    if (!op || (op->code != Opcode::MmaF && op->code != Opcode::MmaI) || op->operands[2] != before ||
        dataflow().users(before).size() > 1 || dataflow().users(after).size() > 1 || is_scalar(after))
      continue;
    const Microkernel kernel(target_, function(), *op);
    if (kernel.accumulator != type(after).scalar() || type(after).size() > kernel.rows * kernel.columns)
      continue;
    Queue& queue = queues_[gathered.emplace_back(op)] = declare_queue(kernel.pairs_worth_gathering());
    queue.wanted = wanted_part(loop.results[i]);
    // With AMX a second accumulator would cost noticeable time, and the operands have few bits anyway.
    if (!ir::is_float(kernel.accumulator) || kernel.uses_tiles) continue;
    queue.flushes_in_run = ceil_div(kKInRun, queue.capacity * kernel.k);
    queue.earlier = allocate({kernel.accumulator}, type(after).shape).pointer;
    queue.flushes = fresh("flushes");
    emit("i64 {} = 0;", queue.flushes);
  }
  Lowering::lower_op(loop);
  for (const Op* op : gathered) {
    const Queue& queue = queues_[op];
    emit("if ({} > 0) {}", queue.count, queue.flush);
    if (!queue.finish.empty()) emit("{}", queue.finish);
  }
}

/// The statement that precedes each flush. It counts the flushes, and ends a run that is full.
Expr LoopLowering::end_of_run(Queue& queue, const Microkernel& kernel, const Expr& accumulator) {
  if (queue.flushes_in_run == 0) return "";
  auto [end_run, end_runs] = run_helpers(c_type({kernel.accumulator}));
  const Expr arguments = format("{}, {}, {}", queue.earlier, accumulator, kernel.rows * kernel.columns);
  queue.finish = format("if ({} > {}) {}({});", queue.flushes, queue.flushes_in_run,
                        add_helper(std::move(end_runs)), arguments);
  return format("if ({0} > 0 && {0} % {1} == 0) {2}({3}, {0} == {1}); ++{0}; ", queue.flushes,
                queue.flushes_in_run, add_helper(std::move(end_run)), arguments);
}

void LoopLowering::pack(const Op& op, size_t operand, const Microkernel& kernel, const Expr& to,
                        const Expr& batch) {
  const Value value = op.operands[operand];
  const ir::Type& tile = type(value);
  const size_t last = tile.rank() - 1;
  const auto converted = [&](const Coordinates& at) {
    if (kernel.packed == tile.scalar()) return element(value, at);
    const bool is_signed = op.attrs.flag(operand == 0 ? ir::Attr::Signed : ir::Attr::SignedRhs);
    return narrow(kernel.packed, widen(tile.scalar(), element(value, at), is_signed));
  };
  const auto row_of = [&](const Expr& row, const Expr& column, int64_t length) {
    return Run{last == 2 ? Coordinates{batch, row, column} : Coordinates{row, column}, last, length};
  };
  const auto pack_a = [&](const Expr& row) {
    write_run(row_of(row, "0", kernel.k), value, format("{} + {} * {}", to, row, kernel.k), converted, {});
  };
  // B is packed row by row, which reads memory in order.
  const int64_t words = kernel.k / kernel.per_word, width = kernel.panel_width;
  const auto pack_b = [&](const Expr& word) {
    repeat(std::to_string(kernel.columns / width), false, [&](const Expr& panel) {
      std::vector<Run> rows;
      for (int64_t i = 0; i < kernel.per_word; ++i) {
        rows.push_back(row_of(format("({} * {} + {})", word, kernel.per_word, i),
                              format("{} * {}", panel, width), width));
        std::set<Value> seen;
        const std::set<Expr> before = prefetched_;
        prefetch(rows.back(), value, seen);
        if (i + 1 < kernel.per_word) prefetched_ = before;
      }
      repeat(std::to_string(width), true, [&](const Expr& column) {
        std::vector<Expr> parts;
        for (const Run& row : rows)
          parts.push_back(kernel.per_word == 1 ? converted(row.at(column))
                                               : format("(u32){} << {}", converted(row.at(column)),
                                                        parts.size() * ir::bit_width(kernel.packed)));
        emit("(({}*){})[({} * {} + {}) * {} + {}] = {};",
             kernel.per_word == 1 ? c_type({kernel.accumulator}) : "u32", to, panel, words, word, width,
             column, fmt::join(parts, " | "));
      });
    });
  };
  along(last, value, [&] {
    operand == 0 ? repeat(std::to_string(kernel.rows), false, pack_a)
                 : repeat(std::to_string(words), false, pack_b);
  });
}

Expr LoopLowering::packed_operand(const Op& op, size_t operand, const Microkernel& kernel, const Queue& queue,
                                  const Expr& batch) {
  const Value value = op.operands[operand];
  const std::string_view element = c_type({kernel.packed});
  const int64_t size = (operand == 0 ? kernel.rows : kernel.columns) * kernel.k,
                bytes = size * ir::byte_size(kernel.packed);
  const std::optional<Buffer>& buffer = buffers_[value];
  if (operand == 0 && queue.capacity == 1 && kernel.packed == type(value).scalar() && buffer &&
      buffer->is_own)
    return format("{} + {} * {}", buffer->pointer, batch, size);

  const Expr packed = fresh("packed");
  emit("{}* {} = {} + {} * {};", element, packed, reserve("fresh", element, bytes * queue.capacity),
       queue.count, size);
  const auto found = reuse_.cached.find({&op, operand});
  if (found == reuse_.cached.end()) {
    pack(op, operand, kernel, packed, batch);
    return packed;
  }
  const CachedOperand& cached = found->second;
  std::vector<Expr> key, line{"0"};
  for (const Op* load : cached.loads) key.insert(key.end(), places_[load].begin(), places_[load].end());
  for (const Value index : cached.line_indices) line.push_back(scalar(index));
  const int64_t slots = cached.lines * cached.slots_in_line;
  const Expr used = reserve("used", "u64", 8 * slots),
             known = reserve("known", "u64", 8 * slots * std::ssize(key));
  cleared_.emplace_back(used, 8 * slots);
  const Expr slot = let(
      "u64", "slot",
      format("(u64)({}) % {} * {} + (u64){} % {}", fmt::join(line, " + "), cached.lines, cached.slots_in_line,
             cached.loop ? scalar(cached.loop->body().arguments[0]) : "0", cached.slots_in_line));
  const Expr state =
      let("i32", "state",
          format("{0} ? {1}({2} + {3}, {4} + {3} * {5}, (const u64[]){{(u64){6}}}, {5}, block + 1) : 2",
                 has_several_blocks(cached.repeats_along), add_helper(kLookUp), used, slot, known, key.size(),
                 fmt::join(key, ", (u64)")));
  emit("if ({} < 2) {} = {} + {} * {};", state, packed, reserve("kept", element, bytes * slots), slot, size);
  open(ScopeKind::Plain, format("if ({} > 0)", state));
  pack(op, operand, kernel, packed, batch);
  close();
  return packed;
}

void LoopLowering::lower_mma(const Op& op) {
  const Value c = op.operands[2];
  const ir::Type& result = type(op.result());
  Microkernel kernel(target_, function(), op);
  kernel.overwrites = dataflow().splat(c) == 0;
  for (const size_t i : {0, 1}) {
    const auto cached = reuse_.cached.find({&op, i});
    kernel.prefetches[i] = cached != reuse_.cached.end() && cached->second.loop;
  }
  std::string multiply;
  for (Helper& helper : kernel.helpers()) multiply = add_helper(std::move(helper));
  uses_tiles_ |= kernel.uses_tiles;

  const bool in_place = kernel.accumulator == result.scalar() && buffers_[c] && buffers_[c]->is_own &&
                        dataflow().users(c).size() == 1 && dataflow().block_of(c) == dataflow().block_of(op);
  Buffer accumulator = in_place ? *buffers_[c] : allocate({kernel.accumulator}, result.shape);
  if (!in_place && !kernel.overwrites)
    for_each({result.shape}, [&](const Coordinates& at) {
      emit("{} = {};", accumulator.at(at),
           widen(result.scalar(), element(c, at), op.attrs.flag(ir::Attr::Signed)));
    });

  const int64_t size = kernel.rows * kernel.columns;
  repeat(std::to_string(result.size() / size), false, [&](const Expr& batch) {
    if (!queues_.contains(&op)) queues_[&op] = declare_queue(1);
    Queue& queue = queues_[&op];
    emit("{}[{}] = {};", queue.a_operands, queue.count, packed_operand(op, 0, kernel, queue, batch));
    emit("{}[{}] = {};", queue.b_operands, queue.count, packed_operand(op, 1, kernel, queue, batch));
    queue.flush = format("{}({} + {} * {}, {}, {}, {}, {}, {});", multiply, accumulator.pointer, batch, size,
                         queue.a_operands, queue.b_operands, queue.count,
                         queue.wanted[0].empty() ? std::to_string(kernel.rows) : queue.wanted[0],
                         queue.wanted[1].empty() ? std::to_string(kernel.columns) : queue.wanted[1]);
    emit("if (++{0} == {1}) {{ {2}{3} {0} = 0; }}", queue.count, queue.capacity,
         end_of_run(queue, kernel, accumulator.pointer), queue.flush);
  });

  if (kernel.accumulator == result.scalar()) return bind(op.result(), std::move(accumulator));
  Buffer rounded = allocate(result.element, result.shape);
  for_each({result.shape}, [&](const Coordinates& at) {
    emit("{} = {};", rounded.at(at), narrow(result.scalar(), accumulator.at(at)));
  });
  bind(op.result(), std::move(rounded));
}

}  // namespace anytile::codegen::cpu
