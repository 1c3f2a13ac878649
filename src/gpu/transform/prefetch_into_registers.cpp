#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/early_addresses.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

/// For all the loads of a loop, in each thread.
constexpr int64_t kMostRegistersAhead = 16;
/// Warps that work on different rows or columns each need their own copy of a vector.
constexpr int64_t kLongestSharedVector = 512;

/// Whether `value` ends up repeated along the rows of a tile, as a scale for each row does.
bool is_spread_along_rows(const analysis::Dataflow& dataflow, Value value) {
  return std::ranges::any_of(dataflow.users(value), [&](const Op* user) {
    if (user->code == Opcode::Broadcast) return dataflow.function().type(value).shape.back() == 1;
    return (user->is_elementwise() || user->code == Opcode::Reshape) &&
           dataflow.users(user->result()).size() == 1 && is_spread_along_rows(dataflow, user->result());
  });
}

/// A guess, since there are no layouts yet. In an accumulator, a thread has a quarter of the columns.
int64_t registers_for(const KernelAnalysis& kernel, const Op& load, bool is_beside_mmas) {
  const ir::Type& tile = kernel.type(load.result());
  const ThreadShape threads = consumer_threads(kernel.function);
  int64_t holders = tile.size() <= kLongestSharedVector ? threads.lanes : threads.threads();
  if (is_beside_mmas && tile.size() <= kLongestSharedVector &&
      !is_spread_along_rows(kernel.dataflow, load.result()))
    holders = 4;
  return ceil_div(bytes_of(tile), 4 * holders);
}

/// Whether it could start an iteration ahead without waiting for another load.
bool has_early_address(const analysis::Dataflow& dataflow, const Op& loop, const Op& load) {
  LoopSlice slice;
  return std::ranges::all_of(load.operands,
                             [&](Value operand) { return slice.add(dataflow, loop, operand); }) &&
         std::ranges::none_of(slice.ops, [](const Op* op) { return is_load(*op); });
}

void choose_for_loop(const KernelAnalysis& kernel, PassContext& context, const Op& loop,
                     const std::set<const Op*>& operands) {
  const ir::Block& body = loop.body();
  const auto is_in_the_way = [](const Op& op) {
    return op.is_loop() || copy_of(op) == Copy::Async || copy_of(op) == Copy::Registers;
  };
  if (body.ops.back().code != Opcode::Continue || transform::has_op(body, is_in_the_way) ||
      std::any_of(body.ops.begin(), body.ops.end() - 1, analysis::may_jump_out))
    return;
  const bool is_beside_mmas = transform::has_op(body, is_mma);
  int64_t registers = 0;
  for (const Op& op : body.ops) {
    if (!is_load(op) || op.is_atomic() || op.attrs.flag(Attr::Follows) || copy_of(op) != Copy::None ||
        operands.contains(&op) || context.hint(op.attrs, "latency") == 1 ||
        !has_early_address(kernel.dataflow, loop, op))
      continue;
    const int64_t own = registers_for(kernel, op, is_beside_mmas);
    if (registers + own > kMostRegistersAhead) continue;
    registers += own;
    transform::Editor::modify(op).attrs.set(Attr::Copy, number(Copy::Registers));
    for (Notes* notes : {&context.notes, &context.minor_notes})
      std::erase_if(*notes, [&](const codegen::Note& note) {
        return note.waste == Waste::Latency && note.location == op.location;
      });
  }
}

}  // namespace

void prefetch_into_registers(ir::Function& kernel, PassContext& context) {
  if (context.target.dialect == Dialect::OpenCl) return;
  const KernelAnalysis analysis(kernel);
  std::set<const Op*> operands;
  ir::walk(kernel.body, [&](const Op& op) {
    for (size_t i = 0; is_mma(op) && i < 2; ++i)
      for (const Op* load : analysis.sources.loads_behind(analysis.dataflow, op.operands[i]))
        operands.insert(load);
  });
  ir::walk(kernel.body, [&](const Op& op) {
    if (op.code == Opcode::For) choose_for_loop(analysis, context, op, operands);
  });
}

}  // namespace anytile::gpu
