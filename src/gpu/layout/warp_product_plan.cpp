#include "gpu/layout/warp_product_plan.h"

#include "support/support.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;

/// Reductions of its rows, and a product that goes on from them, then stay within warps.
bool wants_whole_rows(const KernelAnalysis& kernel, const Op& product) {
  return std::ranges::any_of(kernel.dataflow.block_of(product)->ops, [&](const Op& op) {
    return op.code == ir::Opcode::Reduce ||
           (is_product(op) && kernel.sources.loads_behind(kernel.dataflow, op.operands[0]).empty());
  });
}

/// Otherwise a warp's part is as square as can be, so that it reads the least.
Layout sums_layout(const MatrixInstruction& instruction, ProductShape shape, int warps, bool by_rows) {
  Layout layout = instruction.sums(shape.columns);
  ProductShape part = shape;
  for (; warps > 1; warps /= 2) {
    const bool has_rows = part.rows > instruction.rows, has_columns = part.columns > instruction.columns;
    int64_t base = 0;
    if (part.batch > 1)
      base = (part.batch /= 2) * shape.rows * shape.columns;
    else if (has_rows && (by_rows || !has_columns || part.rows >= part.columns))
      base = (part.rows /= 2) * shape.columns;
    else if (has_columns)
      base = part.columns /= 2;
    layout.warps.bases.push_back(base);
  }
  const auto add_registers = [&](int64_t first, int64_t end, int64_t step) {
    for (; first < end; first *= 2) layout.registers.bases.push_back(first * step);
  };
  add_registers(instruction.columns, part.columns, 1);
  add_registers(instruction.rows, part.rows, shape.columns);
  add_registers(1, part.batch, shape.rows * shape.columns);
  return layout;
}

Layout factor_layout(const WarpProduct& product, ProductShape shape, size_t which) {
  const MatrixInstruction& instruction = product.instruction;
  const auto [from_sums, from_depth] = factor_positions(shape, which);
  Layout layout =
      which == 0 ? instruction.factor(0, shape.depth, 1) : instruction.factor(1, 1, shape.columns);
  layout.warps = product.sums.warps.then(from_sums);
  for (const uint32_t base :
       std::span(product.sums.registers.bases).subspan(exponent_of(instruction.sums_in_a_lane())))
    if (from_sums(base) != 0) layout.registers.bases.push_back(from_sums(base));
  for (uint32_t depth = instruction.depth; depth < shape.depth; depth *= 2)
    layout.registers.bases.push_back(from_depth(depth));
  return layout;
}

/// A tile that is loaded anew each time, or that several warps would each compute, goes through shared
/// memory.
bool suits_registers(const KernelAnalysis& kernel, const PipelinePlan& pipeline, const Op& product,
                     const Layout& layout) {
  const ir::Value held = kernel.sources[product.operands[0]].held;
  const Op* source = held ? kernel.dataflow.definition(held) : nullptr;
  const bool is_made_anew = source && kernel.dataflow.block_of(*source) == kernel.dataflow.block_of(product);
  return !pipeline.is_read_in_place(held) &&
         !(is_made_anew && (source->is_access() || layout.warps.ignored() != 0)) &&
         layout.register_count() * kernel.function.type(product.operands[0]).element.bytes() <=
             4 * kMaxFactorRegisters;
}

}  // namespace

std::variant<MatrixInstruction, Obstacle> instruction_for(const ir::Function& function, const Op& product,
                                                          MatrixUnit unit, ir::Scalar factor,
                                                          ir::Scalar sum) {
  const ProductShape shape = product_shape(function, product);
  const std::optional<MatrixInstruction> found = matrix_instruction(unit, factor);
  if (!found)
    return Obstacle{fmt::format("its factors are {}, for which the target has no matrix instruction",
                                ir::name_of(factor)),
                    unit == MatrixUnit::None ? "" : "convert both to f16, if its precision is enough"};
  if (sum != ir::Scalar::F32 && sum != ir::Scalar::I32)
    return Obstacle{fmt::format("its accumulator is {}, not f32 or i32", ir::name_of(sum)),
                    "accumulate in f32, and convert the result"};
  if (found->family == MatrixInstruction::Family::Mfma && product.code == ir::Opcode::MmaI &&
      !(product.attrs.flag(ir::Attr::Signed) && product.attrs.flag(ir::Attr::SignedRhs)))
    return Obstacle{"a factor is unsigned", "use signed factors"};
  if (shape.rows < found->rows || shape.columns < found->columns || shape.depth < found->depth)
    return Obstacle{
        fmt::format("its tile is smaller than {}x{}x{}", found->rows, found->columns, found->depth),
        "use tiles at least that large, padded with zeros"};
  if (shape.batch * shape.rows * shape.columns > kMaxAccumulator)
    return Obstacle{"its accumulator is too large for the registers", "use a tile of at most 256x256"};
  return *found;
}

void lay_out_warp_products(const KernelAnalysis& kernel, ThreadShape threads, const PipelinePlan& pipeline,
                           WarpProducts& products) {
  for (auto& [result, product] : products) {
    const Op& op = *kernel.dataflow.definition(result);
    const ProductShape shape = product_shape(kernel.function, op);
    product.steps = shape.depth / product.instruction.depth;
    product.sums = sums_layout(product.instruction, shape, threads.warps, wants_whole_rows(kernel, op));
    for (const size_t which : {0, 1}) product.factors[which] = factor_layout(product, shape, which);
    product.left_in_registers = suits_registers(kernel, pipeline, op, product.factors[0]);
  }
}

}  // namespace anytile::codegen::gpu
