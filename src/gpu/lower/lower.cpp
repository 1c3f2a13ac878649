#include "gpu/lower/lower.h"

#include "gpu/layout/mma_layouts.h"
#include "gpu/lower/operations.h"
#include "gpu/lower/shared_memory.h"
#include "support/interrupts.h"

namespace anytile::gpu {
namespace {

void lower_constant(Context& context, const Op& op) {
  const ir::Type& type = context.type(op.result());
  const ir::Integers& values = op.attrs.integers(Attr::Values);
  if (is_scalar(type))
    context.scalars[op.result()] =
        context.out.constant(type.scalar(), op.code == Opcode::Iota ? 0 : values[0]);
  else if (values.size() > 1)
    context.scalars[op.result()] =
        context.out.add(Opcode::Registers, {}, {{ir::Type::Kind::Registers, type.element, {type.size()}}},
                        {{Attr::Text, "table"}, {Attr::Values, values}})[0];
}

void lower_shape(Context& context, const Op& op) {
  const analysis::View view = analysis::resolve_view(context.kernel.dataflow, op.operands[0]);
  for (size_t axis = 0; axis < view.axes.size(); ++axis) {
    const int64_t step = view.axes[axis].step;
    context.scalars[op.results[axis]] =
        resize((context.dimension(view.axes[axis].extent, Scalar::I64) + (step - 1)) / step,
               context.type(op.results[axis]).scalar());
  }
}

/// For an operation that means the same in both IRs.
void keep(Context& context, const Op& op) {
  const std::vector<Val> results = context.out.add(op.code, std::vector<Val>(op.operands.size()),
                                                   std::vector(op.results.size(), i32_type()), op.attrs);
  for (size_t i = 0; i < results.size(); ++i) context.scalars[op.results[i]] = results[i];
}

void lower_shared_tile(Context& context, const Op& op) {
  const ir::Type& type = context.type(op.result());
  SharedTile tile =
      op.code == Opcode::AllocShared ? allocate_tile(context, op) : context.shared_tiles.at(op.operands[0]);
  tile.offsets = type.offsets;
  tile.is_unrounded &= op.code == Opcode::AllocShared || type.scalar() == Scalar::TF32;
  if (op.code == Opcode::Stage)
    tile.base = context.scalars[op.operands[1]] * stage_bytes(context, op.operands[0]);
  tile.base = tile.base + op.attrs.get(Attr::Offset) * type.element.bytes();
  context.shared_tiles[op.result()] = tile;
}

void lower_conversion(Context& context, const Op& op) {
  const Value tile = op.operands[0];
  if (const std::optional<Fragment>& from = context.fragments[tile])
    context.bind(op.result(), convert(context, *from, context.layout_of(op.result())));
}

void lower_arithmetic(Context& context, const Op& op) {
  const ir::Type& type = context.type(op.result());
  if (is_scalar(type))
    context.scalars[op.result()] =
        op.is_elementwise() ? context.compute(op, {}, {}) : context.scalars[op.operands[0]];
  else if (op.is_elementwise() && type.layout)
    lower_elementwise(context, op);
}

/// Their operands are scalars; see `print_on_device`.
void lower_message(Context& context, const Op& op) {
  std::vector<Val> operands;
  for (const Value operand : op.operands) operands.push_back(operand ? context.scalars[operand] : Val{});
  context.out.when(equal(context.thread, 0), [&] { context.out.add(op.code, operands, {}, op.attrs); });
}

/// Each CTA's shared memory must exist before the others write to it.
void announce_start(Context& context) {
  context.out.sync(Sync::MbarrierFence);
  context.out.sync(Sync::ClusterArrive);
}

}  // namespace

void lower_op(Context& context, const Op& op) {
  context.out.stand_for(op);
  if (op.is_elementwise() || op.family() == ir::Family::Rearrange) return lower_arithmetic(context, op);
  if (op.is_access() && op.attrs.flag(Attr::Follows)) meet_other_piece(context, true);
  if (op.is_access()) return op.is_atomic() ? lower_atomic(context, op) : lower_access(context, op);
  if (op.family() == ir::Family::Terminator) return lower_terminator(context, op);
  switch (op.code) {
    case Opcode::Constant:
    case Opcode::Iota: return lower_constant(context, op);
    case Opcode::IndexSpaceShape:
    case Opcode::TensorShape: return lower_shape(context, op);
    case Opcode::BlockId:
    case Opcode::GridSize:
    case Opcode::Special:
    case Opcode::Sync: return keep(context, op);
    case Opcode::Print:
    case Opcode::Assert: return lower_message(context, op);
    case Opcode::If: return lower_if(context, op);
    case Opcode::For:
    case Opcode::Loop: return lower_loop(context, op);
    case Opcode::TileBlock: return lower_tile_block(context, op);
    case Opcode::Reduce: return lower_reduce(context, op);
    case Opcode::Scan: return lower_scan(context, op);
    case Opcode::Extract: return lower_extract(context, op);
    case Opcode::Cat: return lower_cat(context, op);
    case Opcode::ConvertLayout: return lower_conversion(context, op);
    case Opcode::Mma:
      return is_wgmma(op)                ? lower_wgmma(context, op)
             : unit_of(op) == Unit::Warp ? lower_warp_mma(context, op)
                                         : lower_fma_mma(context, op);
    case Opcode::MmaWait: return lower_mma_wait(context, op);
    case Opcode::AllocShared:
    case Opcode::Stage:
    case Opcode::SharedView: return lower_shared_tile(context, op);
    case Opcode::SharedLoad:
      return context.bind(op.result(),
                          read_shared(context, context.shared_tiles.at(op.operands[0]),
                                      context.type(op.result()).element, context.layout_of(op.result())));
    case Opcode::SharedStore:
      return write_shared(context, context.shared_tiles.at(op.operands[1]),
                          context.type(op.operands[0]).element, context.layout_of(op.operands[0]),
                          context.elements(op.operands[0]));
    case Opcode::Pipeline: return lower_pipeline(context, op);
    case Opcode::StageCount:
    case Opcode::ProducerAcquire:
    case Opcode::ProducerCommit:
    case Opcode::ConsumerWait:
    case Opcode::ConsumerRelease: return lower_pipeline_step(context, op);
    case Opcode::CopyView:
    case Opcode::CopyPtr: return lower_async_copy(context, op);
    case Opcode::PrefetchView:
    case Opcode::PrefetchPtr: return lower_prefetch(context, op);
    case Opcode::TensorMap: return lower_tensor_map(context, op);
    case Opcode::TmaLoad: return lower_tma_load(context, op);
    case Opcode::TmaStore: return lower_tma_store(context, op);
    case Opcode::WarpSpecialize: return lower_warp_specialize(context, op);
    case Opcode::Forward: return lower_forward(context, op);
    case Opcode::ClaimTile: return lower_claim_tile(context, op);
    default:
      // Views and tokens leave no code of their own.
      if (context.type(op.result()).is_tile())
        throw std::logic_error(fmt::format("no lowering of {}", op.name()));
  }
}

void lower_body(Context& context, const ir::Block& block) {
  for (const Op& op : std::span(block.ops).first(block.ops.size() - 1)) {
    check_for_interrupts();
    lower_op(context, op);
  }
}

ir::Function lower_to_threads(const ir::Function& scheduled, const Target& target) {
  ir::Function program{scheduled.name, scheduled.attrs, {}, {}};
  program.attrs.erase(Attr::Hints);
  program.attrs.set(Attr::Threads,
                    ir::Integers{consumer_threads(scheduled).threads() / consumer_threads(scheduled).ctas});
  for (const Value parameter : scheduled.body.arguments)
    program.body.arguments.push_back(program.new_value(scheduled.type(parameter)));
  Context context(scheduled, target, program);
  for (size_t i = 0; i < program.body.arguments.size(); ++i)
    context.scalars[scheduled.body.arguments[i]] = context.out.wrap(program.body.arguments[i]);

  context.out.stand_for(scheduled.body.ops.front());
  // The body may add to what comes before it.
  ir::Block body = context.out.region([&] {
    if (context.threads.ctas > 1) announce_start(context);
    // A persistent kernel waits in its tile blocks.
    if (target.may_start_early() && !scheduled.attrs.flag(Attr::Persistent))
      context.out.sync(Sync::WaitForPrerequisites);
    lower_body(context, scheduled.body);
    lower_op(context, scheduled.body.ops.back());
  });
  program.body.ops = context.out.finish();
  std::ranges::move(body.ops, std::back_inserter(program.body.ops));
  return program;
}

}  // namespace anytile::gpu
