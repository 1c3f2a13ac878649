// MMAs by scalar multiply-adds, from operands in shared memory.
#include "codegen/emit/scalar.h"
#include "gpu/layout/mma_layouts.h"
#include "gpu/lower/operations.h"
#include "gpu/lower/shared_memory.h"

namespace anytile::gpu {
namespace {

/// Steps of K whose reads the platform's compiler may schedule together.
constexpr int64_t kUnrolledK = 16;
/// In a pipeline's stage they may be neighbours, so they are read together.
constexpr int64_t kStepsInAVector = 4;
/// With more, a thread has no registers to read ahead into.
constexpr int64_t kFewAccumulators = 128;

}  // namespace

void lower_fma_mma(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const MmaShape shape = mma_shape(context.kernel.function, op);
  const Layout layout = context.layout_of(op.result());
  const int64_t count = layout.register_count();
  const Scalar result = context.type(op.result()).scalar(), working = codegen::working_type(result);
  const auto is_copied = [&](Value operand) {
    return !allocation_of(context.kernel.dataflow, operand).attrs.flag(Attr::ForReader);
  };
  const int64_t unrolled = count <= kFewAccumulators ? std::min(shape.k, kUnrolledK) : 1,
                chunk = is_copied(op.operands[0]) || is_copied(op.operands[1])
                            ? std::min(unrolled, kStepsInAVector)
                            : 1;

  const Fragment accumulators = fill_fragment(
      out, "accumulator", {working}, layout,
      [&](const Layout& in, Val r) { return cast(context.element(op.operands[2], in, r), working); });
  out.repeat(shape.k, unrolled, Unroll::Default, [&](Val outer) {
    for (uint32_t inner = 0; inner < unrolled; inner += chunk) {
      std::array<Fragment, 2> operands;
      std::array<Layout, 2> by_step;  // Its registers are the accumulator's, for each step in turn.
      for (const size_t i : {0, 1}) {
        const OperandPositions positions = operand_positions(shape, i);
        const SharedTile& tile = context.shared_tiles.at(op.operands[i]);
        by_step[i] = layout.then(positions.from_accumulator);
        for (int bit = 0; bit < exponent_of(chunk); ++bit)
          by_step[i].registers.bases.push_back(positions.from_k.bases[bit]);
        operands[i] = read_shared(context, tile, context.type(op.operands[i]).element, by_step[i].compact(),
                                  shift_along(tile, positions.from_k, inner, outer, unrolled));
      }
      out.repeat(chunk, 1, [&](Val step) {
        out.repeat(count, 1, [&](Val r) {
          const Val a =
              cast(operands[0].at(by_step[0], step * count + r), working, op.attrs.flag(Attr::Signed));
          const Val b =
              cast(operands[1].at(by_step[1], step * count + r), working, op.attrs.flag(Attr::SignedRhs));
          const Val sum = get(accumulators.registers, r);
          set(accumulators.registers, r,
              ir::is_float(working) ? out.pure(Opcode::Fma, {a, b, sum}, sum.type()) : sum + a * b);
        });
      });
    }
  });
  context.bind(op.result(), working == result ? accumulators
                                              : fill_fragment(out, "narrowed", {result}, layout,
                                                              [&](const Layout& in, Val r) {
                                                                return cast(accumulators.at(in, r), result);
                                                              }));
}

}  // namespace anytile::gpu
