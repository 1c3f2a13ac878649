// Which thread or warp holds which part of a tile, as a table.
#pragma once

#include "explain/sheet.h"

namespace anytile::explain {

struct Picture {
  enum class Of : uint8_t { Threads, Warps };

  /// The picture has at most `most_rows` by `most_columns` cells, so it may show only the tile's top left
  /// corner. The axes before the last make the rows, and a tile of one row is wrapped.
  Picture(const Ownership& ownership, Of of, int64_t most_rows, int64_t most_columns);

  /// The size of a cell, in elements. All its elements have one owner.
  int64_t cell_height = 1, cell_width = 1;
  int64_t row_length = 1;  ///< In elements.
  /// By row and column. Where several threads or warps hold copies, it names the first.
  std::vector<std::vector<uint32_t>> owners;
  std::string caption;
};

/// "[64, 64]: each thread holds 32 elements"
std::string summary_of(const Ownership& ownership);

}  // namespace anytile::explain
