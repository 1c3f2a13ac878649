#include "gpu/layout/matrix_instructions.h"

#include "support/support.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Scalar;
using Family = MatrixInstruction::Family;

/// The bits of a coordinate that counts to `extent` in steps of `step` positions.
LinearMap counting(uint32_t extent, uint32_t step) {
  LinearMap map;
  for (uint32_t i = 1; i < extent; i *= 2) map.bases.push_back(i * step);
  return map;
}

}  // namespace

Layout MatrixInstruction::sums(uint32_t row) const {
  if (family == Family::Mfma) return {{{1, 2}}, {{row, 2 * row, 4 * row, 8 * row, 4, 8}}, {}};
  if (family == Family::Wmma) return {{{2, 4, 8}}, {{row, 2 * row, 4 * row, 8 * row, 1}}, {}};
  Layout layout{{{1}}, {{2, 4, row, 2 * row, 4 * row}}, {}};
  if (rows > 8) layout.registers.bases.push_back(8 * row);
  return layout;
}

Layout MatrixInstruction::factor(size_t which, uint32_t across, uint32_t along) const {
  if (family != Family::Mma) {
    Layout layout{counting(family == Family::Mfma ? depth / 4 : depth, along), counting(16, across), {}};
    const std::vector<uint32_t> more = family == Family::Mfma ? counting(4, depth / 4 * along).bases
                                                              : std::vector{0U};  // Both halves hold it all.
    layout.lanes.bases.insert(layout.lanes.bases.end(), more.begin(), more.end());
    return layout;
  }
  const uint32_t word = 4 / ir::byte_size(scalar);
  Layout layout{
      counting(word, along), {{word * along, 2 * word * along, across, 2 * across, 4 * across}}, {}};
  if (which == 0 && rows > 8) layout.registers.bases.push_back(8 * across);
  if (depth > 4 * word) layout.registers.bases.push_back(4 * word * along);
  return layout;
}

std::string MatrixInstruction::name() const {
  if (family == Family::Mma) return fmt::format("mma.sync.aligned.m{}n{}k{}", rows, columns, depth);
  const bool is_integer = scalar == Scalar::I8;
  const std::string_view type = ir::byte_size(scalar) == 4 ? "f32" : ir::name_of(scalar);
  if (family == Family::Wmma)
    return fmt::format("wmma_{}32_16x16x16_{}", is_integer ? 'i' : 'f', is_integer ? "iu8" : type);
  return fmt::format("mfma_{}32_16x16x{}{}{}{}", is_integer ? 'i' : 'f', depth, depth == 32 ? "_" : "", type,
                     scalar == Scalar::BF16 ? "_1k" : "");
}

std::optional<MatrixInstruction> matrix_instruction(MatrixUnit unit, Scalar factor) {
  const uint32_t bytes = ir::byte_size(factor);
  const bool is_common = factor == Scalar::F16 || factor == Scalar::BF16 || factor == Scalar::I8;
  switch (unit) {
    case MatrixUnit::None: break;
    case MatrixUnit::Turing:
      if (factor == Scalar::F16) return {{Family::Mma, factor, 16, 8, 8}};
      if (factor == Scalar::I8) return {{Family::Mma, factor, 8, 8, 16}};
      break;
    case MatrixUnit::Ampere:
    case MatrixUnit::Ada:
      if (is_common || factor == Scalar::TF32 ||
          (unit == MatrixUnit::Ada && (factor == Scalar::F8E4M3FN || factor == Scalar::F8E5M2)))
        return {{Family::Mma, factor, 16, 8, 32 / bytes}};
      break;
    case MatrixUnit::Cdna2:
    case MatrixUnit::Cdna3:  // Its FP8 formats are not the ones of the IR.
      if (factor == Scalar::I8 && unit == MatrixUnit::Cdna3) return {{Family::Mfma, factor, 16, 16, 32}};
      if (is_common) return {{Family::Mfma, factor, 16, 16, 16}};
      if (factor == Scalar::F32 || factor == Scalar::TF32) return {{Family::Mfma, factor, 16, 16, 4}};
      break;
    case MatrixUnit::Rdna3:
      if (is_common) return {{Family::Wmma, factor, 16, 16, 16}};
      break;
  }
  return std::nullopt;
}

}  // namespace anytile::codegen::gpu
