// The instructions with which one warp multiplies small matrices that are spread over its lanes' registers.
#pragma once

#include <variant>

#include "gpu/layout/mma_layouts.h"

namespace anytile::gpu {

struct WarpMma {
  /// AMD's are given B before A, which transposes their accumulator. A lane then has neighbours in a row, as
  /// a store and a next MMA want them.
  enum class Family : uint8_t { Mma, Mfma, Wmma };

  Family family;
  ir::Scalar scalar;  ///< Of the operands. The accumulator is f32, or i32 for i8.
  uint32_t m, n, k;

  /// Which elements of the accumulator a lane has, where the next row is `row` positions on. It has no warps.
  Layout accumulator(uint32_t row) const;
  /// The same for operand 0 or 1, given the step in positions across K and along it.
  Layout operand(size_t which, uint32_t across, uint32_t along) const;

  int64_t accumulators_in_a_lane() const { return accumulator(n).register_count(); }
  int64_t words_in_a_lane(size_t which) const {
    return operand(which, k, 1).register_count() * ir::byte_size(scalar) / 4;
  }
  /// As in the vendor's assembly, without the types of mma.sync.
  std::string name() const;
};

std::optional<WarpMma> warp_mma_for(MatrixUnit unit, ir::Scalar operand);
/// The instruction for an MMA of this shape, were it of these types, or why there is none.
std::variant<WarpMma, Obstacle> warp_mma_for(MatrixUnit unit, const Op& mma, MmaShape shape,
                                             ir::Scalar operand, ir::Scalar accumulator);

/// How the warps share out an `mma` of unit=warp. Each has its own part of the accumulator.
struct WarpMmaLayouts {
  WarpMmaLayouts(const ir::Function& kernel, const Op& mma, MatrixUnit unit);

  /// Of an operand, for one instruction's worth of K.
  Layout one_step_of(size_t operand) const;

  WarpMma instruction;
  int64_t steps;  ///< Along K.
  /// The first registers of each are those of one instruction. An operand's last ones go along K.
  Layout accumulator;
  std::array<Layout, 2> operands;
};

/// The layout in which an `mma` on tensor cores would take A from registers, and whether that leaves enough
/// of them.
Layout layout_of_a(const ir::Function& kernel, const Op& mma, const Target& target);
bool fits_in_registers(const ir::Function& kernel, const Op& mma, const Target& target);

}  // namespace anytile::gpu
