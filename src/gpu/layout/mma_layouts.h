// The layouts that MMAs need, in registers and in shared memory. D[M, N] = A[M, K] B[K, N] + C[M, N].
#pragma once

#include "gpu/ir/schedule.h"

namespace anytile::gpu {

constexpr int64_t kWgmmaM = 64, kWgmmaMaxN = 256, kWgmmaKBytes = 32;
/// Eight warps with 256 registers each. More would spill so much that scalar code is no slower.
constexpr int64_t kMaxAccumulator = int64_t{256} * 256;
/// The most terms that wgmma adds of FP8 before f32 additions take over. It is cuBLAS's.
constexpr int64_t kPartialK = 128;
/// Of each thread. A larger A goes through shared memory.
constexpr int64_t kMaxOperandRegisters = 64;

struct MmaShape {
  int64_t batch, m, n, k;
};

inline bool is_mma(const Op& op) {
  return op.code == Opcode::MmaF || op.code == Opcode::MmaI || op.code == Opcode::Mma;
}
MmaShape mma_shape(const ir::Function& function, const Op& mma);

/// Where an operand's elements are, for operand 0 (A) or 1 (B).
struct OperandPositions {
  LinearMap from_accumulator;  ///< To those at k = 0.
  LinearMap from_k;
};
OperandPositions operand_positions(MmaShape shape, size_t operand);

/// Why Hopper's warpgroup instruction cannot do this MMA, or nothing if it can.
std::optional<Obstacle> why_not_wgmma(MmaShape shape, ir::Scalar operand, ir::Scalar accumulator);

/// Of the accumulator. Each warp has 16 of every 64 rows.
Layout wgmma_layout(MmaShape shape, ThreadShape threads);
/// Of A in registers. Each four words are those of one instruction; K comes next.
Layout wgmma_operand_layout(MmaShape shape, int element_bytes, ThreadShape threads);
/// Of the accumulator of an MMA done by scalar multiply-adds: squarish parts, for the most reuse.
Layout register_tiled_layout(MmaShape shape, ThreadShape threads);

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

/// An operand in shared memory, as wgmma sees it.
struct WgmmaOperand {
  SwizzledMatrix matrix;
  bool is_k_major;
};

/// Nothing if wgmma cannot read a shared tile of this type as operand 0 or 1.
std::optional<WgmmaOperand> as_wgmma_operand(const ir::Type& shared, size_t operand);

/// The swizzle is a function of the address, so it repeats at this distance.
constexpr int64_t kSwizzleAlignment = 1024;

}  // namespace anytile::gpu
