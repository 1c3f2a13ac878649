// Matrix products by mma.sync, MFMA or WMMA. For each step of the depth, a warp reads its part of both
// factors into registers, and multiplies each piece of one with each piece of the other.
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;
using ir::Op;
using Step = ChannelStep::Kind;

/// Steps of depth whose reads the compiler may schedule together.
constexpr int64_t kUnrolledSteps = 8;

/// ldmatrix reads up to four matrices of eight rows of 16 bytes, and each lane says where one row is.
struct MatrixRows {
  Layout starts;  ///< Its registers count the instructions.
  int matrices;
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
      1 << matrix_bits,
      is_transposed};
  rows.starts.lanes.bases.insert(rows.starts.lanes.bases.end(), after_word, after_word + matrix_bits);
  rows.starts.lanes.bases.resize(lanes.size());
  return rows;
}

}  // namespace

SharedTile ThreadLowering::share_factor(const Op& product, size_t which, const Layout& wanted, size_t channel,
                                        bool is_for_ldmatrix) {
  const ir::Value factor = product.operands[which];
  if (is_read_in_place(factor)) {
    read_by_threads_.insert(kernel_.sources[factor].held);
    return staged_tile(factor);
  }
  const ir::Type& tile = type(factor);
  const Layout written = natural_layout(factor);
  const int bytes = tile.element.bytes();
  SharedTile shared{
      add_buffer({.bytes = tile.size() * bytes, .channel = channel, .stays_on_chip = is_for_ldmatrix}), {}};
  if (is_for_ldmatrix) {
    // It can transpose 16-bit elements, so what the threads hold together stays together.
    const LinearMap& held = written.registers.bits() > 0 ? written.registers : written.lanes;
    const bool columns_are_inner = bytes == 2 ? held.bases[0] < tile.shape.back() : which == 0;
    shared.offsets = swizzled_offsets(tile.shape, tile.rank() - (columns_are_inner ? 1 : 2), bytes);
  } else {
    shared.offsets = exchange_offsets(written, wanted, bytes, true);
  }
  write_shared(shared, tile.element, written, prepared_elements(factor, written));
  return shared;
}

Registers ThreadLowering::read_words(const SharedTile& tile, const MatrixInstruction& instruction,
                                     const Layout& layout, const Shift& shift) {
  const int bytes = ir::byte_size(instruction.scalar);
  const std::optional<MatrixRows> rows = instruction.family == MatrixInstruction::Family::Mma
                                             ? as_matrix_rows(tile, layout, bytes)
                                             : std::nullopt;
  if (!rows) {
    const Fragment read = read_shared(tile, {instruction.scalar}, layout, shift);
    return fill_packed(fresh("words"), instruction.scalar, layout,
                       [&](const Layout& in, const Expr& r) { return read.at(in, r); })
        .registers;
  }
  Registers words = declare_fragment(fresh("words"), {instruction.scalar}, layout, true).registers;
  repeat(rows->starts.register_count(), 1, [&](const Expr& r) {
    add(MatrixLoad{tile.buffer, tile.offset(rows->starts, bytes, r, shift), words,
                   format("{} * {}", r, rows->matrices), rows->matrices, rows->is_transposed,
                   tile.lane_offsets(rows->starts, bytes)});
  });
  if (tile.is_unrounded)
    repeat(words.count, 1,
           [&](const Expr& r) { emit("{0} = at_bits32(at_to_tf32(at_float32({0})));", words.at(r)); });
  return words;
}

void ThreadLowering::lower_warp_product(const Op& op) {
  const WarpProduct& plan = schedule_.warp_products.at(op.result());
  const MatrixInstruction& instruction = plan.instruction;
  const ProductShape shape = product_shape(function(), op);
  const int64_t per_instruction = instruction.sums_in_a_lane();

  MatrixProduct product{.instruction = instruction,
                        .types = factor_types(function(), op),
                        .adds_apart = needs_partial_sums(function(), op)};
  if (plan.left_in_registers)
    product.factors[0].registers = fill_packed(fresh("left"), instruction.scalar, plan.factors[0],
                                               prepared_elements(op.operands[0], plan.factors[0]))
                                       .registers;
  const Fragment sums = fill_fragment(name(op.result()), type(op.result()).element, plan.sums,
                                      prepared_elements(op.operands[2], plan.sums));
  const size_t channel = open_thread_channel(false);
  std::array<std::optional<SharedTile>, 2> tiles;
  const std::array of_a_step{plan.one_step_of(0), plan.one_step_of(1)};
  for (const size_t i : {0, 1}) {
    if (i == 1 || !plan.left_in_registers)
      tiles[i] =
          share_factor(op, i, of_a_step[i], channel, instruction.family == MatrixInstruction::Family::Mma);
  }
  for (const Step step : {Step::Commit, Step::Wait}) add(ChannelStep{step, channel});

  const int64_t unrolled =
      (plan.left_in_registers ? plan.steps : std::min(plan.steps, kUnrolledSteps)) * instruction.depth;
  const Expr outer = fresh("k");
  open(ScopeKind::Plain, format("for (u32 {0} = 0; {0} < {1}; {0} += {2})", outer, shape.depth, unrolled));
  set_trips(shape.depth / unrolled);
  for (uint32_t inner = 0; inner < unrolled; inner += instruction.depth) {
    for (const size_t i : {0, 1})
      if (tiles[i])
        product.factors[i].registers =
            read_words(*tiles[i], instruction, of_a_step[i],
                       tiles[i]->shift(factor_positions(shape, i).second, inner, outer, unrolled));
    repeat(sums.registers.count, per_instruction, [&](const Expr& r) {
      product.sums = {sums.registers, r};
      for (const size_t i : {0, 1}) {
        const auto [from_sums, from_depth] = factor_positions(shape, i);
        Layout pieces = plan.sums.then(from_sums);
        std::fill_n(pieces.registers.bases.begin(), exponent_of(per_instruction), 0);
        const int64_t step_start = tiles[i] ? 0 : inner / instruction.depth * of_a_step[i].register_count();
        product.factors[i].first =
            format("({} + {}) / {}", step_start, of_a_step[i].registers_for(pieces).spell(r),
                   4 / ir::byte_size(instruction.scalar));
      }
      add(product);
    });
  }
  close();
  add(ChannelStep{Step::Release, channel});
  bind(op.result(), sums);
}

}  // namespace anytile::codegen::gpu
