// The function that multiplies packed MMA operands into an accumulator.
//
// Both operands are made of words as wide as the accumulator's elements. A word holds one element in the
// accumulator's type, or several neighbours along K where a dot-product instruction takes those at once. A is
// row-major. B is cut into panels of `panel_width` columns, each row-major. A part of the accumulator stays
// in registers for the whole K of several (A, B) pairs.
#pragma once

#include "codegen/emit/prelude.h"
#include "ir/function.h"

namespace anytile::codegen::cpu {

struct RowBlocks {
  int64_t height, count;
};

/// Cuts the rows into register blocks. A last block with few rows would leave the FMA units idle, so the last
/// two then share their rows evenly.
std::vector<RowBlocks> cover_rows(int64_t rows, int64_t height);

struct Microkernel {
  Microkernel(const Target& target, const ir::Function& function, const ir::Op& mma);

  /// `void NAME(T* c, const void* const* a, const void* const* b, i64 count, i64 rows, i64 columns)` adds
  /// a[i] * b[i] to at least those first rows and columns of c, for each i below `count`. The helper of that
  /// name comes last.
  std::vector<Helper> helpers() const;
  /// How many (A, B) pairs to pass to one call, so that a panel of each B together fill about half of L1.
  int64_t pairs_worth_gathering() const;
  /// Empty for a plain multiply-add.
  const std::string& instruction() const { return instruction_; }

  ir::Scalar accumulator;
  ir::Scalar packed;  ///< The type of the operands' elements in a word.
  int64_t per_word = 1;
  int64_t rows, columns, k, panel_width;
  bool uses_tiles = false;  ///< AMX's tile registers, which the entry function must configure.

  bool overwrites = false;  ///< It treats `c` as zero.
  /// For A and B, whether to prefetch, because the next call's operands probably follow these in memory.
  std::array<bool, 2> prefetches{};

 private:
  class Writer;

  std::string instruction_;
  int64_t lanes_, block_rows_;
};

/// `at_configure_tiles()` and `at_asm_release_tiles()`, and what they and the microkernels need.
std::vector<Helper> tile_helpers();

}  // namespace anytile::codegen::cpu
