// Products in which each warp does its own part of the accumulator with a MatrixInstruction.
#pragma once

#include <variant>

#include "gpu/layout/matrix_instructions.h"
#include "gpu/transform/pipeline_plan.h"
#include "support/support.h"

namespace anytile::codegen::gpu {

struct WarpProduct {
  MatrixInstruction instruction;
  /// The first registers of each are those of one instruction. A factor's last ones go along the depth.
  Layout sums = {};
  std::array<Layout, 2> factors = {};
  int64_t steps = 1;  ///< Along the depth.
  bool left_in_registers = false;

  Layout one_step_of(size_t factor) const {
    Layout layout = factors[factor];
    layout.registers.bases.resize(layout.registers.bits() - exponent_of(steps));
    return layout;
  }
};

/// By result.
using WarpProducts = std::map<ir::Value, WarpProduct>;

/// The instruction for `product`, were its factors and sums of these types, or why there is none.
std::variant<MatrixInstruction, Obstacle> instruction_for(const ir::Function& function, const ir::Op& product,
                                                          MatrixUnit unit, ir::Scalar factor, ir::Scalar sum);

/// Fills in all but the instructions.
void lay_out_warp_products(const KernelAnalysis& kernel, ThreadShape threads, const PipelinePlan& pipeline,
                           WarpProducts& products);

}  // namespace anytile::codegen::gpu
