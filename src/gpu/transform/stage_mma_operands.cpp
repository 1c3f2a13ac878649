#include "gpu/layout/warp_mma.h"
#include "gpu/transform/scheduling_passes.h"
#include "gpu/transform/shared_budget.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

/// For conversions between layouts, and the boxes of TMA stores.
constexpr int64_t kRoomForOthers = 32 << 10;

/// What the threads hold together stays together, where the instruction can read it that way.
LinearMap offsets_for(const ir::Function& kernel, const Target& target, const Op& mma, size_t operand) {
  const ir::Type& tile = kernel.type(mma.operands[operand]);
  const Layout written = tile.layout.value_or(default_layout(1, consumer_threads(kernel)));
  const int bytes = tile.element.bytes();
  const int64_t rows = tile.shape[tile.rank() - 2], columns = tile.shape.back();
  if (unit_of(mma) == Unit::Fma) {
    const Layout accumulator =
        kernel.type(mma.result()).layout.value_or(default_layout(1, consumer_threads(kernel)));
    return exchange_offsets(
        written, accumulator.then(operand_positions(mma_shape(kernel, mma), operand).from_accumulator), bytes,
        true);
  }
  const std::vector<uint32_t>& registers = written.registers.bases;
  if (is_wgmma(mma)) {
    const uint32_t nearest = !registers.empty() && (registers[0] == 1 || registers[0] == columns)
                                 ? registers[0]
                                 : written.lanes.bases[0];
    const bool is_transposed =
        bytes == 2 && std::min(rows, columns) * bytes >= kWgmmaKBytes ? nearest >= columns : operand == 1;
    return SwizzledMatrix{is_transposed ? rows : columns, is_transposed ? columns : rows, bytes}.offsets(
        is_transposed);
  }
  const WarpMmaLayouts layouts(kernel, mma, target.matrix_unit);
  if (layouts.instruction.family != WarpMma::Family::Mma)
    return exchange_offsets(written, layouts.one_step_of(operand), bytes, true);
  // ldmatrix can transpose 16-bit elements.
  const bool is_transposed =
      bytes == 2 ? (registers.empty() ? written.lanes.bases : registers)[0] >= columns : operand == 1;
  return swizzled_offsets(tile.shape, tile.rank() - (is_transposed ? 2 : 1), bytes);
}

/// The tile before its conversion to the layout of A in registers, if that would pass through shared memory.
Value before_exchange(const analysis::Dataflow& dataflow, const Op& mma) {
  const Op* conversion = dataflow.definition(mma.operands[0]);
  if (!is_wgmma(mma) || !mma.attrs.flag(Attr::AInRegisters) || !conversion ||
      conversion->code != Opcode::ConvertLayout || dataflow.block_of(*conversion) != dataflow.block_of(mma))
    return {};
  const ir::Function& kernel = dataflow.function();
  const std::optional<Layout>&from = kernel.type(conversion->operands[0]).layout,
        &to = kernel.type(conversion->result()).layout;
  return from && to && needs_shared_memory(*from, *to) ? conversion->operands[0] : Value{};
}

/// With `spends_memory`, a tile is written once for all the MMAs of its IR block, and wgmma reads an A that
/// is on its way through shared memory from there.
void stage_operands(ir::Function& kernel, const Target& target, bool spends_memory) {
  const analysis::Dataflow dataflow(kernel);
  transform::Editor editor(kernel);
  std::map<std::tuple<const ir::Block*, Value, LinearMap>, Value> written;
  ir::walk(kernel.body, [&](Op& op) {
    if (!is_mma(op)) return;
    if (const Value unconverted = spends_memory ? before_exchange(dataflow, op) : Value{}) {
      op.operands[0] = unconverted;
      op.attrs.erase(Attr::AInRegisters);
      op.attrs.erase(Attr::CopiesA);
    }
    transform::Rewriter out = editor.before(op);
    bool has_written = false;
    if (!spends_memory) written.clear();
    for (size_t operand = op.attrs.flag(Attr::AInRegisters) ? 1 : 0; operand < 2; ++operand) {
      const Value tile = op.operands[operand];
      const ir::Type& type = kernel.type(tile);
      if (type.is_shared()) continue;
      const LinearMap offsets = offsets_for(kernel, target, op, operand);
      Value& shared = written[{dataflow.block_of(op), tile, offsets}];
      if (!shared) {
        shared = out.make(Opcode::AllocShared, {Value{}}, ir::Type::shared(type.element, type.shape, offsets),
                          {{Attr::ForReader, 1}});
        out.add(Opcode::SharedStore, {tile, shared});
        has_written = true;
      }
      op.operands[operand] = shared;
    }
    if (has_written && transform::has_op(*dataflow.block_of(op), is_wgmma))
      out.add(Opcode::Sync, {Value{}}, {}, {{Attr::Sync, number(Sync::ProxyFence)}});
  });
  editor.apply();
  transform::remove_dead_code(kernel);
}

}  // namespace

void stage_mma_operands(ir::Function& kernel, PassContext& context) {
  if (!transform::has_op(kernel.body, is_mma)) return;
  ir::Function generous = kernel;
  stage_operands(generous, context.target, true);
  const int64_t room = context.target.shared_bytes / (kernel.attrs.has(Attr::StagesForTwo) ? 2 : 1);
  if (shared_budget(KernelAnalysis(generous)).least_bytes + kRoomForOthers <= room)
    kernel = std::move(generous);
  else
    stage_operands(kernel, context.target, false);
}

}  // namespace anytile::gpu
