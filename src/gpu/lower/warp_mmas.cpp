// MMAs by mma.sync, MFMA or WMMA. For each step of K, a warp reads its part of both operands into registers,
// and multiplies each piece of one with each piece of the other.
#include "gpu/layout/warp_mma.h"
#include "gpu/lower/operations.h"
#include "gpu/lower/shared_memory.h"

namespace anytile::gpu {
namespace {

/// Steps of K whose reads the platform's compiler may schedule together.
constexpr int64_t kUnrolledSteps = 8;

/// ldmatrix reads up to four matrices of eight rows of 16 bytes, and each lane says where one row is.
struct MatrixRows {
  Layout starts;  ///< Its registers count the instructions.
  int64_t matrices;
  bool is_transposed;
};

std::optional<MatrixRows> as_matrix_rows(const SharedTile& tile, const Layout& layout, int bytes) {
  const std::vector<uint32_t>&registers = layout.registers.bases, &lanes = layout.lanes.bases;
  const auto after_word = registers.begin() + exponent_of(4 / bytes);
  std::vector<uint32_t> along(registers.begin(), after_word), across(lanes.begin() + 2, lanes.end());
  along.insert(along.end(), lanes.begin(), lanes.begin() + 2);
  const auto is_contiguous = [&](const std::vector<uint32_t>& bits) {
    return LinearMap{bits}.then(tile.offsets) == LinearMap::identity(exponent_of(16 / bytes));
  };
  const bool is_transposed = !is_contiguous(along);
  if (is_transposed && !(bytes == 2 && is_contiguous(across))) return std::nullopt;
  const int64_t matrix_bits = std::min<int64_t>(registers.end() - after_word, 2);
  MatrixRows rows{
      {{{after_word + matrix_bits, registers.end()}}, {is_transposed ? along : across}, layout.warps},
      int64_t{1} << matrix_bits,
      is_transposed};
  rows.starts.lanes.bases.insert(rows.starts.lanes.bases.end(), after_word, after_word + matrix_bits);
  rows.starts.lanes.bases.resize(lanes.size());
  return rows;
}

Val read_words(Context& context, const SharedTile& tile, const WarpMma& instruction, const Layout& layout,
               const Shift& shift) {
  ThreadBuilder& out = context.out;
  const int bytes = ir::byte_size(instruction.scalar);
  const std::optional<MatrixRows> rows =
      instruction.family == WarpMma::Family::Mma ? as_matrix_rows(tile, layout, bytes) : std::nullopt;
  if (!rows)
    return fill_fragment(out, "words", {instruction.scalar}, layout,
                         read_shared(context, tile, {instruction.scalar}, layout, shift).elements(), true)
        .registers;
  const Val words = declare_fragment(out, "words", {instruction.scalar}, layout, true).registers;
  out.repeat(rows->starts.register_count(), 1, [&](Val r) {
    out.add(Opcode::LoadMatrices,
            {words, r * rows->matrices, tile.buffer, offset_in(context, tile, rows->starts, bytes, r, shift)},
            {},
            {{Attr::Count, rows->matrices},
             {Attr::Transposed, rows->is_transposed},
             {Attr::Bases, lane_offsets(tile, rows->starts, bytes)}});
  });
  if (tile.is_unrounded)
    out.repeat(count_of(words), 1, [&](Val r) { set(words, r, to_word(rounded_to_tf32(get(words, r)))); });
  return words;
}

}  // namespace

ir::Attributes operand_types(const Context& context, const Op& mma) {
  ir::Attributes attrs{{Attr::AType, number(context.type(mma.operands[0]).scalar())},
                       {Attr::BType, number(context.type(mma.operands[1]).scalar())}};
  for (const Attr sign : {Attr::Signed, Attr::SignedRhs}) set_flag(attrs, sign, mma.attrs.flag(sign));
  return attrs;
}

void lower_warp_mma(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const WarpMmaLayouts layouts(context.kernel.function, op, context.target.matrix_unit);
  const WarpMma& instruction = layouts.instruction;
  const MmaShape shape = mma_shape(context.kernel.function, op);
  const int64_t per_instruction = instruction.accumulators_in_a_lane();
  const bool has_a = op.attrs.flag(Attr::AInRegisters);
  ir::Attributes attrs = operand_types(context, op);
  set_flag(attrs, Attr::Promotes, op.attrs.flag(Attr::Promotes));

  std::array<Val, 2> words;
  if (has_a)
    words[0] = fill_fragment(out, "a", {instruction.scalar}, layouts.operands[0],
                             context.elements(op.operands[0]), true)
                   .registers;
  const Fragment accumulators = fill_fragment(out, "accumulator", context.type(op.result()).element,
                                              layouts.accumulator, context.elements(op.operands[2]));
  const int64_t unrolled = (has_a ? layouts.steps : std::min(layouts.steps, kUnrolledSteps)) * instruction.k;
  out.repeat(shape.k, unrolled, Unroll::Default, [&](Val outer) {
    for (uint32_t inner = 0; inner < unrolled; inner += instruction.k) {
      for (size_t i = has_a ? 1 : 0; i < 2; ++i) {
        const SharedTile& tile = context.shared_tiles.at(op.operands[i]);
        words[i] = read_words(context, tile, instruction, layouts.one_step_of(i),
                              shift_along(tile, operand_positions(shape, i).from_k, inner, outer, unrolled));
      }
      out.repeat(count_of(accumulators.registers), per_instruction, [&](Val r) {
        std::vector<Val> operands{accumulators.registers, r};
        for (const size_t i : {0, 1}) {
          const Layout step = layouts.one_step_of(i);
          Layout pieces = layouts.accumulator.then(operand_positions(shape, i).from_accumulator);
          std::fill_n(pieces.registers.bases.begin(), exponent_of(per_instruction), 0);
          const int64_t step_start = has_a && i == 0 ? inner / instruction.k * step.register_count() : 0;
          operands.insert(operands.end(), {words[i], (map_bits(step.registers_for(pieces), r) + step_start) /
                                                         (4 / ir::byte_size(instruction.scalar))});
        }
        out.add(Opcode::WarpMma, operands, {}, attrs);
      });
    }
  });
  context.bind(op.result(), accumulators);
}

}  // namespace anytile::gpu
