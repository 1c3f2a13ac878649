// A paged cache is [page, head, position in the page, feature]. Row b of its table lists the pages of
// sequence b, in order.
#pragma once

#include "ops/call.h"

namespace anytile::ops {

void check_pages(const Call& call, const Tensor& cache, const Tensor& table, const Tensor& lengths);

/// The pages of one sequence.
class Pages {
 public:
  Pages(const ArrayAs<int64_t, 2>& table, const Int& sequence, int page_size)
      : table_(table), sequence_(sequence), page_size_(page_size) {}

  Tile<int64_t, 2> page_of(const Tile<int, 2>& positions) const {
    return table_.gather(std::tuple{sequence_, positions / page_size_});
  }
  /// The indices of a column of positions, for a gather or scatter. One outside the cache touches nothing.
  auto elements(const Tile<int, 2>& positions, const Int& head, int features) const {
    return std::tuple{astype<int>(page_of(positions)), head, positions % page_size_,
                      as_row(arange(features))};
  }

  /// Whether the pages of the positions from `first` up to `end` are among the `count` that the cache has.
  Scalar<bool> are_inside(const Int& first, const Int& end, const Int& count) const {
    constexpr int kAtOnce = 256;
    const Int last = ceil_div(end, page_size_);
    Tile<int, 1> strays = zeros<int>({kAtOnce});
    for (const Int& start : range(first / page_size_, last, kAtOnce)) {
      const Tile<int, 1> which = start + arange(kAtOnce);
      const auto page = table_.gather(std::tuple{sequence_, which});
      strays = where(which < last && (page < 0 || page >= count), 1, strays);
    }
    return max(strays) == 0;
  }

 private:
  const ArrayAs<int64_t, 2>& table_;
  Int sequence_;
  int page_size_;
};

}  // namespace anytile::ops
