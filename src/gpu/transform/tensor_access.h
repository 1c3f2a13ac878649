// Which accesses to views TMA can do, and how.
#pragma once

#include "codegen/generated_kernel.h"
#include "gpu/layout/matrix_layouts.h"
#include "gpu/transform/kernel_analysis.h"

namespace anytile::codegen::gpu {

/// An access done by TMA, one box at a time.
struct TensorAccess {
  TensorMapPlan map;
  std::vector<size_t> axes;  ///< The tile axis of each axis of the map: the inner, the outer, the others.
  SwizzledMatrix matrix;     ///< All of a load; one warp's box of a store.

  /// Makes the box as large as `matrix` allows. With `in_halves`, there are at least two.
  void choose_box(bool in_halves = false);
  bool has_halves() const { return matrix.inner > matrix.panel_width() || matrix.outer >= 16; }
  /// From the positions of a loaded tile to offsets in its stage.
  LinearMap offsets() const { return matrix.offsets(axes[0] < axes[1]); }
};

/// A plan, or the reason why there is none.
using TensorAttempt = std::variant<TensorAccess, Obstacle>;

/// Everything but the box.
TensorAttempt describe_to_tma(const KernelAnalysis& kernel, const Target& target, const ir::Op& access);

using TensorStores = std::map<const ir::Op*, TensorAccess>;

/// The stores of tiles that are laid out like an accumulator of wgmma.
TensorStores plan_tensor_stores(const KernelAnalysis& kernel, const Target& target,
                                const WgmmaProducts& wgmma, const std::map<ir::Value, Layout>& layouts,
                                Notes& notes);

}  // namespace anytile::codegen::gpu
