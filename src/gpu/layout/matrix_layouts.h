// The layouts that matrix products need.
#pragma once

#include "codegen/note.h"
#include "codegen/target.h"
#include "gpu/layout/layout.h"
#include "ir/function.h"

namespace anytile::codegen::gpu {

constexpr int kWarpsInGroup = 4;
constexpr int64_t kWgmmaRows = 64;
constexpr int64_t kWgmmaMaxColumns = 256;
constexpr int64_t kWgmmaDepthBytes = 32;
/// Eight warps with 256 registers each. More would spill so much that scalar code is no slower.
constexpr int64_t kMaxAccumulator = int64_t{256} * 256;
/// Of each thread. A larger first factor goes through shared memory.
constexpr int64_t kMaxFactorRegisters = 64;

struct ProductShape {
  int64_t batch, rows, columns, depth;
};

inline bool is_product(const ir::Op& op) {
  return op.code == ir::Opcode::MmaF || op.code == ir::Opcode::MmaI;
}
ProductShape product_shape(const ir::Function& function, const ir::Op& product);
/// From the accumulator's positions to those of a factor at depth zero, and from a depth to the same.
std::pair<LinearMap, LinearMap> factor_positions(ProductShape shape, size_t factor);

/// Why Hopper's warpgroup instruction cannot do this product, or nothing if it can.
std::optional<Obstacle> why_not_wgmma(ProductShape shape, ir::Scalar factor, ir::Scalar sum);
std::optional<Obstacle> why_not_wgmma(const ir::Function& function, const ir::Op& product);

/// FP8 tensor cores keep only about 14 bits of a sum. Unless the kernel asks for fast accumulation, they
/// add up short runs of the depth, and ordinary additions take it from there.
bool needs_partial_sums(const ir::Function& function, const ir::Op& product);

/// Of the accumulator. Each warp has 16 of every 64 rows.
Layout wgmma_layout(ProductShape shape, ThreadShape threads);
/// Of a first factor in registers. Each four words are those of one instruction; the depth comes next.
Layout wgmma_factor_layout(ProductShape shape, int element_bytes, ThreadShape threads);
/// Of the accumulator of a product done by scalar multiply-adds: squarish blocks, for the most reuse.
Layout register_tiled_layout(ProductShape shape, ThreadShape threads);

/// A matrix in shared memory as TMA writes it and wgmma reads it. The contiguous axis is cut into
/// panels of `swizzle_bytes`, each panel holds all lines of the other axis, and within eight lines the
/// 16-byte pieces of a line are permuted by its number.
struct SwizzledMatrix {
  int64_t inner = 0;  ///< The extent of the contiguous axis.
  int64_t outer = 0;
  int element_bytes = 0;

  int64_t swizzle_bytes() const { return std::min<int64_t>(inner * element_bytes, 128); }
  int64_t panel_width() const { return swizzle_bytes() / element_bytes; }
  int64_t bytes() const { return inner * outer * element_bytes; }
  /// In bytes and before the swizzle, which is how the hardware wants addresses.
  int64_t start_of(int64_t along_inner, int64_t along_outer) const;
  /// From the positions of an [outer, inner] tile, or of its transpose, to offsets in elements.
  LinearMap offsets(bool transposed) const;

  bool operator==(const SwizzledMatrix&) const = default;
};

/// For a tile of any rank, as a SwizzledMatrix whose lines run along `inner_axis`.
LinearMap swizzled_offsets(const ir::Shape& shape, size_t inner_axis, int element_bytes);

/// The swizzle is a function of the address, so it repeats at this distance.
constexpr int64_t kSwizzleAlignment = 1024;

}  // namespace anytile::codegen::gpu
