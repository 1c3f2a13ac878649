// The instructions with which one warp multiplies small matrices that are spread over its lanes' registers.
#pragma once

#include <optional>

#include "codegen/target.h"
#include "gpu/layout/layout.h"

namespace anytile::codegen::gpu {

struct MatrixInstruction {
  /// AMD's are given the two factors in the other order, which transposes their sums. A lane then has
  /// neighbours in a row, as a store and a next product want them.
  enum class Family : uint8_t { Mma, Mfma, Wmma };

  Family family;
  ir::Scalar scalar;  ///< Of the factors. The sums are f32, or i32 for i8.
  uint32_t rows, columns, depth;

  /// Which sums a lane has, where the next row is `row` positions on. It has no warps.
  Layout sums(uint32_t row) const;
  /// The same for a factor, given the step in positions across the depth and along it.
  Layout factor(size_t which, uint32_t across, uint32_t along) const;

  int64_t sums_in_a_lane() const { return sums(columns).register_count(); }
  int64_t words_in_a_lane(size_t which) const {
    return factor(which, depth, 1).register_count() * ir::byte_size(scalar) / 4;
  }
  /// As in the vendor's assembly, without the types of mma.sync.
  std::string name() const;
};

std::optional<MatrixInstruction> matrix_instruction(MatrixUnit unit, ir::Scalar factor);

}  // namespace anytile::codegen::gpu
