#include "gpu/layout/warp_mma.h"

#include "support/support.h"

namespace anytile::gpu {
namespace {

using ir::Scalar;
using Family = WarpMma::Family;

/// The bits of a coordinate that counts to `extent` in steps of `step` positions.
LinearMap counting(uint32_t extent, uint32_t step) {
  LinearMap map;
  for (uint32_t i = 1; i < extent; i *= 2) map.bases.push_back(i * step);
  return map;
}

/// With `whole_rows`, warps take rows for as long as there are any. Otherwise a warp's part is as square as
/// can be, so that it reads the least.
Layout accumulator_layout(const WarpMma& instruction, MmaShape shape, int warps, bool whole_rows) {
  Layout layout = instruction.accumulator(shape.n);
  MmaShape part = shape;
  for (; warps > 1; warps /= 2) {
    const bool has_rows = part.m > instruction.m, has_columns = part.n > instruction.n;
    int64_t base = 0;
    if (part.batch > 1)
      base = (part.batch /= 2) * shape.m * shape.n;
    else if (has_rows && (whole_rows || !has_columns || part.m >= part.n))
      base = (part.m /= 2) * shape.n;
    else if (has_columns)
      base = part.n /= 2;
    layout.warps.bases.push_back(base);
  }
  const auto add_registers = [&](int64_t first, int64_t end, int64_t step) {
    for (; first < end; first *= 2) layout.registers.bases.push_back(first * step);
  };
  add_registers(instruction.n, part.n, 1);
  add_registers(instruction.m, part.m, shape.n);
  add_registers(1, part.batch, shape.m * shape.n);
  return layout;
}

Layout operand_layout(const WarpMma& instruction, const Layout& accumulator, MmaShape shape, size_t which) {
  const auto [from_accumulator, from_k] = operand_positions(shape, which);
  Layout layout = which == 0 ? instruction.operand(0, shape.k, 1) : instruction.operand(1, 1, shape.n);
  layout.warps = accumulator.warps.then(from_accumulator);
  for (const uint32_t base :
       std::span(accumulator.registers.bases).subspan(exponent_of(instruction.accumulators_in_a_lane())))
    if (from_accumulator(base) != 0) layout.registers.bases.push_back(from_accumulator(base));
  for (uint32_t k = instruction.k; k < shape.k; k *= 2) layout.registers.bases.push_back(from_k(k));
  return layout;
}

}  // namespace

Layout WarpMma::accumulator(uint32_t row) const {
  if (family == Family::Mfma) return {{{1, 2}}, {{row, 2 * row, 4 * row, 8 * row, 4, 8}}, {}};
  if (family == Family::Wmma) return {{{2, 4, 8}}, {{row, 2 * row, 4 * row, 8 * row, 1}}, {}};
  Layout layout{{{1}}, {{2, 4, row, 2 * row, 4 * row}}, {}};
  if (m > 8) layout.registers.bases.push_back(8 * row);
  return layout;
}

Layout WarpMma::operand(size_t which, uint32_t across, uint32_t along) const {
  if (family != Family::Mma) {
    Layout layout{counting(family == Family::Mfma ? k / 4 : k, along), counting(16, across), {}};
    const std::vector<uint32_t> more = family == Family::Mfma ? counting(4, k / 4 * along).bases
                                                              : std::vector{0U};  // Both halves hold it all.
    layout.lanes.bases.insert(layout.lanes.bases.end(), more.begin(), more.end());
    return layout;
  }
  const uint32_t word = 4 / ir::byte_size(scalar);
  Layout layout{
      counting(word, along), {{word * along, 2 * word * along, across, 2 * across, 4 * across}}, {}};
  if (which == 0 && m > 8) layout.registers.bases.push_back(8 * across);
  if (k > 4 * word) layout.registers.bases.push_back(4 * word * along);
  return layout;
}

std::string WarpMma::name() const {
  if (family == Family::Mma) return fmt::format("mma.sync.aligned.m{}n{}k{}", m, n, k);
  const bool is_integer = scalar == Scalar::I8;
  const std::string_view type = ir::byte_size(scalar) == 4 ? "f32" : ir::name_of(scalar);
  if (family == Family::Wmma)
    return fmt::format("wmma_{}32_16x16x16_{}", is_integer ? 'i' : 'f', is_integer ? "iu8" : type);
  return fmt::format("mfma_{}32_16x16x{}{}{}{}", is_integer ? 'i' : 'f', k, k == 32 ? "_" : "", type,
                     scalar == Scalar::BF16 ? "_1k" : "");
}

std::optional<WarpMma> warp_mma_for(MatrixUnit unit, Scalar operand) {
  const uint32_t bytes = ir::byte_size(operand);
  const bool is_common = operand == Scalar::F16 || operand == Scalar::BF16 || operand == Scalar::I8;
  switch (unit) {
    case MatrixUnit::None: break;
    case MatrixUnit::Turing:
      if (operand == Scalar::F16) return {{Family::Mma, operand, 16, 8, 8}};
      if (operand == Scalar::I8) return {{Family::Mma, operand, 8, 8, 16}};
      break;
    case MatrixUnit::Ampere:
    case MatrixUnit::Ada:
      if (is_common || operand == Scalar::TF32 ||
          (unit == MatrixUnit::Ada && (operand == Scalar::F8E4M3FN || operand == Scalar::F8E5M2)))
        return {{Family::Mma, operand, 16, 8, 32 / bytes}};
      break;
    case MatrixUnit::Cdna2:
    case MatrixUnit::Cdna3:  // Its FP8 formats are not the ones of the IR.
      if (operand == Scalar::I8 && unit == MatrixUnit::Cdna3) return {{Family::Mfma, operand, 16, 16, 32}};
      if (is_common) return {{Family::Mfma, operand, 16, 16, 16}};
      if (operand == Scalar::F32 || operand == Scalar::TF32) return {{Family::Mfma, operand, 16, 16, 4}};
      break;
    case MatrixUnit::Rdna3:
      if (is_common) return {{Family::Wmma, operand, 16, 16, 16}};
      break;
  }
  return std::nullopt;
}

std::variant<WarpMma, Obstacle> warp_mma_for(MatrixUnit unit, const Op& mma, MmaShape shape, Scalar operand,
                                             Scalar accumulator) {
  const std::optional<WarpMma> found = warp_mma_for(unit, operand);
  if (!found)
    return Obstacle{fmt::format("its operands are {}, for which the target has no matrix instruction",
                                ir::name_of(operand)),
                    unit == MatrixUnit::None ? ""
                    : unit == MatrixUnit::Ampere || unit == MatrixUnit::Ada
                        ? "convert both to tf32 or f16, if its precision is enough"
                        : "convert both to f16, if its precision is enough"};
  if (accumulator != Scalar::F32 && accumulator != Scalar::I32)
    return Obstacle{fmt::format("its accumulator is {}, not f32 or i32", ir::name_of(accumulator)),
                    "accumulate in f32, and convert the result"};
  if (found->family == Family::Mfma && operand == Scalar::I8 &&
      !(mma.attrs.flag(Attr::Signed) && mma.attrs.flag(Attr::SignedRhs)))
    return Obstacle{"an operand is unsigned", "use signed operands"};
  if (shape.m < found->m || shape.n < found->n || shape.k < found->k)
    return Obstacle{fmt::format("its tile is smaller than {}x{}x{}", found->m, found->n, found->k),
                    "use tiles at least that large, padded with zeros"};
  if (shape.batch * shape.m * shape.n > kMaxAccumulator)
    return Obstacle{"its accumulator is too large for the registers", "use a tile of at most 256x256"};
  return *found;
}

WarpMmaLayouts::WarpMmaLayouts(const ir::Function& kernel, const Op& mma, MatrixUnit unit)
    : instruction(*warp_mma_for(unit, kernel.type(mma.operands[0]).scalar())) {
  const MmaShape shape = mma_shape(kernel, mma);
  steps = shape.k / instruction.k;
  accumulator =
      accumulator_layout(instruction, shape, consumer_threads(kernel).warps, mma.attrs.flag(Attr::WholeRows));
  for (const size_t which : {0, 1}) operands[which] = operand_layout(instruction, accumulator, shape, which);
}

Layout WarpMmaLayouts::one_step_of(size_t operand) const {
  Layout layout = operands[operand];
  layout.registers.bases.resize(layout.registers.bits() - exponent_of(steps));
  return layout;
}

Layout layout_of_a(const ir::Function& kernel, const Op& mma, const Target& target) {
  return is_wgmma(mma)
             ? wgmma_operand_layout(mma_shape(kernel, mma), kernel.type(mma.operands[0]).element.bytes(),
                                    consumer_threads(kernel))
             : WarpMmaLayouts(kernel, mma, target.matrix_unit).operands[0];
}

bool fits_in_registers(const ir::Function& kernel, const Op& mma, const Target& target) {
  return layout_of_a(kernel, mma, target).register_count() * kernel.type(mma.operands[0]).element.bytes() <=
         4 * kMaxOperandRegisters;
}

}  // namespace anytile::gpu
