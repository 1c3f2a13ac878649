#include "explain/picture.h"

#include "inventory/units.h"

namespace anytile::explain {

using fmt::format;
using ir::LinearMap;

Picture::Picture(const Ownership& ownership, Of of, int64_t most_rows, int64_t most_columns) {
  const LinearMap positions = of == Of::Warps ? ownership.layout.warps : ownership.layout.threads();
  const int64_t size = ir::size_of(ownership.shape);
  // The lowest bit of a position, from `first` up to `end`, that changes the owning thread or warp.
  const auto next_owner = [&](int64_t first, int64_t end) {
    while (first < end && !positions.source_of(first)) first *= 2;
    return first;
  };
  for (const int64_t extent : ownership.shape)
    if (extent > 1) row_length = extent;
  cell_width = next_owner(1, row_length);
  const bool is_wrapped = row_length == size && size > cell_width * most_columns;
  if (is_wrapped) row_length = cell_width * most_columns;
  cell_height = next_owner(row_length, size) / row_length;

  const int64_t rows = size / row_length / cell_height, columns = row_length / cell_width;
  for (int64_t row = 0; row < std::min(rows, most_rows); ++row) {
    owners.emplace_back();
    for (int64_t column = 0; column < std::min(columns, most_columns); ++column) {
      uint32_t owner = 0;
      for (uint32_t rest = row * cell_height * row_length + column * cell_width; rest != 0; rest &= rest - 1)
        owner |= positions.source_of(rest & -rest);
      owners.back().push_back(owner);
    }
  }
  caption =
      format("{}; a cell is {}x{} elements", of == Of::Warps ? "Warps" : "Threads", cell_height, cell_width);
  if (is_wrapped) caption += format(", in lines of {}", row_length);
  if (rows > most_rows || columns > most_columns)
    caption += format("; the first {}x{} of {}x{} cells", owners.size(), owners[0].size(), rows, columns);
}

std::string summary_of(const Ownership& ownership) {
  std::string text = format("[{}]: each thread holds {}", fmt::join(ownership.shape, ", "),
                            inventory::counted(ownership.layout.register_count(), "element"));
  if (const int copies = 1 << std::popcount(ownership.layout.threads().ignored()); copies > 1)
    text += format(", and {} threads hold the same", copies);
  return text;
}

}  // namespace anytile::explain
