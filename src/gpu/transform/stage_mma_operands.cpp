#include "gpu/layout/warp_mma.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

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

}  // namespace

void stage_mma_operands(ir::Function& kernel, PassContext& context) {
  transform::Editor editor(kernel);
  ir::walk(kernel.body, [&](Op& op) {
    if (!is_mma(op)) return;
    transform::Rewriter out = editor.before(op);
    bool has_written = false;
    for (size_t operand = op.attrs.flag(Attr::AInRegisters) ? 1 : 0; operand < 2; ++operand) {
      const ir::Type& tile = kernel.type(op.operands[operand]);
      if (tile.is_shared()) continue;
      const Value shared = out.make(
          Opcode::AllocShared, {Value{}},
          ir::Type::shared(tile.element, tile.shape, offsets_for(kernel, context.target, op, operand)),
          {{Attr::ForReader, 1}});
      out.add(Opcode::SharedStore, {std::exchange(op.operands[operand], shared), shared});
      has_written = true;
    }
    if (has_written && is_wgmma(op))
      out.add(Opcode::Sync, {Value{}}, {}, {{Attr::Sync, number(Sync::ProxyFence)}});
  });
  editor.apply();
}

}  // namespace anytile::gpu
