#include "cpu/mma.h"

#include <algorithm>

#include "cpu/direct_mma.h"
#include "cpu/loops.h"
#include "cpu/packing.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Value;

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

/// The store that is the only use of `accumulator`, but for element-wise operations, and MMAs that add to it.
const Op* sole_store(const analysis::Dataflow& dataflow, Value accumulator) {
  std::set<const Op*> ends, entered;
  std::set<Value> seen{accumulator};
  for (std::vector<Value> work{accumulator}; !work.empty();) {
    const Value value = work.back();
    work.pop_back();
    const auto follow = [&](Value next) {
      if (seen.insert(next).second) work.push_back(next);
    };
    for (const Op* user : dataflow.users(value)) {
      const Op* loop = user->code == Opcode::Continue ? dataflow.owner(dataflow.block_of(*user)) : user;
      const std::span<const Value> carried =
          loop == user ? user->list() : std::span<const Value>(user->operands);
      if (user->is_elementwise() ||
          (user->code == Opcode::MmaF && user->operands[0] != value && user->operands[1] != value)) {
        follow(user->result());
      } else if (loop->code == Opcode::For && (loop == user || entered.contains(loop))) {
        entered.insert(loop);  // The next iteration of a loop around the store may store other rows.
        for (size_t i = 0; i < carried.size(); ++i)
          if (carried[i] == value) follow(loop->carried()[i]), follow(loop->results[i]);
      } else {
        ends.insert(user);
      }
    }
  }
  const Op* store = ends.size() == 1 ? *ends.begin() : nullptr;
  return store && store->code == Opcode::StoreView &&
                 dataflow.block_of(*store) == dataflow.block_of(accumulator)
             ? store
             : nullptr;
}

}  // namespace

Mmas::Queue Mmas::declare_queue(int64_t capacity) {
  Queue queue{out_.fresh("firsts"), out_.fresh("seconds"), out_.fresh("queued"), capacity};
  out_.emit("const void *{0}[{3}], *{1}[{3}]; i64 {2} = 0;", queue.a_operands, queue.b_operands, queue.count,
            capacity);
  return queue;
}

/// How many rows and columns of `accumulator` lie inside the view that it is stored to. Empty where all may
/// be used.
std::array<Expr, 2> Mmas::wanted_part(Value accumulator) {
  const analysis::Dataflow& dataflow = context_.dataflow;
  const Op* store = sole_store(dataflow, accumulator);
  if (!store) return {};
  std::array<Expr, 2> wanted;
  const std::vector<analysis::ViewAxis> axes = analysis::accessed_view(dataflow, *store).axes;
  for (const size_t i : {0, 1}) {
    analysis::ViewAxis axis = axes[axes.size() - 2 + i];
    axis.index = dataflow.without_assumptions(axis.index);
    if (axis.extent.value) axis.extent.value = dataflow.without_assumptions(axis.extent.value);
    // A scalar that the kernel computes later has no C variable yet.
    if (!out_.scalar(axis.index).empty() && (!axis.extent.value || !out_.scalar(axis.extent.value).empty()))
      wanted[i] = out_.room_along(axis);
  }
  return wanted;
}

void Mmas::around_loop(const Op& loop, const std::function<void()>& emit_loop) {
  const analysis::Dataflow& dataflow = context_.dataflow;
  const std::vector<Op>& body = loop.body().ops;
  const bool runs_to_its_end = std::none_of(body.begin(), body.end() - 1, analysis::may_jump_out) &&
                               body.back().code == Opcode::Continue;
  std::vector<const Op*> gathered;
  for (size_t i = 0; runs_to_its_end && i < loop.carried().size(); ++i) {
    const Value before = loop.carried()[i], after = body.back().operands[i];
    const Op* op = dataflow.definition(after);
    if (!op || (op->code != Opcode::MmaF && op->code != Opcode::MmaI) || op->operands[2] != before ||
        dataflow.users(before).size() > 1 || dataflow.users(after).size() > 1 || out_.is_scalar(after))
      continue;
    const Microkernel kernel(context_.target, out_.function(), *op);
    const ir::Type& sums = context_.type(after);
    if (kernel.accumulator != sums.scalar() || sums.size() > kernel.rows * kernel.columns) continue;
    Queue& queue = queues_[gathered.emplace_back(op)] = declare_queue(kernel.pairs_worth_gathering());
    queue.wanted = wanted_part(loop.results[i]);
    // With AMX a second accumulator would cost noticeable time, and the operands have few bits anyway.
    if (!ir::is_float(kernel.accumulator) || kernel.uses_tiles) continue;
    queue.earlier = context_.tiles.allocate({kernel.accumulator}, sums.shape).pointer;
    queue.flushes = out_.fresh("flushes");
    out_.emit("i64 {} = 0;", queue.flushes);
  }
  if (reuse_.loops.contains(&loop)) out_.emit("u64 {} = -1;", context_.trips[&loop] = out_.fresh("trip"));
  emit_loop();
  for (const Op* op : gathered) {
    const Queue& queue = queues_[op];
    if (!queue.flush.empty()) out_.emit("if ({} > 0) {}", queue.count, queue.flush);
    if (!queue.finish.empty()) out_.statement(queue.finish);
  }
}

/// The statement that precedes each flush of so many `pairs`. It counts the flushes, and ends a run that is
/// full.
Expr Mmas::end_of_run(Queue& queue, const Microkernel& kernel, int64_t pairs, const Expr& accumulator) {
  if (queue.earlier.empty()) return "";
  const int64_t flushes_in_run = ceil_div(kKInRun, pairs * kernel.k);
  auto [end_run, end_runs] = run_helpers(c_type({kernel.accumulator}));
  const Expr arguments = format("{}, {}, {}", queue.earlier, accumulator, kernel.rows * kernel.columns);
  queue.finish = format("if ({} > {}) {}({});", queue.flushes, flushes_in_run,
                        out_.add_helper(std::move(end_runs)), arguments);
  return format("if ({0} > 0 && {0} % {1} == 0) {2}({3}, {0} == {1}); ++{0}; ", queue.flushes, flushes_in_run,
                out_.add_helper(std::move(end_run)), arguments);
}

void Mmas::multiply_packed(const Op& op, Microkernel kernel, const Buffer& accumulator) {
  std::array<const CachedOperand*, 2> cached{};
  for (const size_t i : {0, 1}) {
    if (const auto found = reuse_.cached.find({&op, i}); found != reuse_.cached.end())
      cached[i] = &found->second;
    kernel.prefetches[i] = cached[i] && cached[i]->loop;
  }
  std::string multiply;
  for (Helper& helper : kernel.helpers()) multiply = out_.add_helper(std::move(helper));
  uses_tiles_ |= kernel.uses_tiles;
  const int64_t size = kernel.rows * kernel.columns;
  repeat(out_, std::to_string(context_.type(op.result()).size() / size), false, [&](const Expr& batch) {
    if (!queues_.contains(&op)) queues_[&op] = declare_queue(1);
    Queue& queue = queues_[&op];
    for (const size_t i : {0, 1})
      out_.emit("{}[{}] = {};", i == 0 ? queue.a_operands : queue.b_operands, queue.count,
                packed_operand(context_, {op, i, kernel, batch, cached[i]}, queue.capacity, queue.count));
    queue.flush = format("{}({} + {} * {}, {}, {}, {}, {}, {});", multiply, accumulator.pointer, batch, size,
                         queue.a_operands, queue.b_operands, queue.count,
                         queue.wanted[0].empty() ? std::to_string(kernel.rows) : queue.wanted[0],
                         queue.wanted[1].empty() ? std::to_string(kernel.columns) : queue.wanted[1]);
    out_.emit("if (++{0} == {1}) {{ {2}{3} {0} = 0; }}", queue.count, queue.capacity,
              end_of_run(queue, kernel, queue.capacity, accumulator.pointer), queue.flush);
  });
}

void Mmas::lower(const Op& op) {
  const analysis::Dataflow& dataflow = context_.dataflow;
  Tiles& tiles = context_.tiles;
  const Value c = op.operands[2];
  const ir::Type& result = context_.type(op.result());
  const bool is_direct = suits_direct_mma(context_, op);
  if (context_.inspector) context_.inspector->on_cpu_mma(op, is_direct);
  Microkernel kernel(context_.target, out_.function(), op);
  kernel.overwrites = !is_direct && dataflow.splat(c) == 0;

  const std::optional<Buffer> given = tiles.buffer(c);
  const bool in_place = kernel.accumulator == result.scalar() && given && given->is_own &&
                        dataflow.users(c).size() == 1 && dataflow.block_of(c) == dataflow.block_of(op);
  Buffer accumulator = in_place ? *given : tiles.allocate({kernel.accumulator}, result.shape);
  const auto assign = [&](const Buffer& to, const Elements& elements) {
    out_.nest([&] {
      for_each(context_, {result.shape},
               [&](const Coordinates& at) { out_.emit("{} = {};", to.at(at), elements(at)); });
    });
  };
  if (!in_place && !kernel.overwrites)
    assign(accumulator, [&](const Coordinates& at) {
      return widen(result.scalar(), tiles.element(c, at), op.attrs.flag(ir::Attr::Signed));
    });

  if (is_direct) {
    Queue& queue = queues_[&op];
    out_.statement(end_of_run(queue, kernel, 1, accumulator.pointer));
    multiply_directly(context_, op, accumulator,
                      queue.wanted[0].empty() ? std::to_string(kernel.rows) : queue.wanted[0]);
  } else {
    multiply_packed(op, kernel, accumulator);
  }

  if (kernel.accumulator == result.scalar()) return tiles.bind(op.result(), std::move(accumulator));
  Buffer rounded = tiles.allocate(result.element, result.shape);
  assign(rounded, [&](const Coordinates& at) { return narrow(result.scalar(), accumulator.at(at)); });
  tiles.bind(op.result(), std::move(rounded));
}

}  // namespace anytile::codegen::cpu
