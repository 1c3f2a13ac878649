#include "ops/pages.h"

#include <cmath>

namespace anytile::ops {
namespace {

template <typename T>
void append_kernel(const ArrayAs<T, 4>& x, const ArrayAs<T, 4>& cache, const ArrayAs<int64_t, 2>& table,
                   const ArrayAs<int64_t, 1>& lengths, const Optional<int64_t, 1>& counts,
                   const Scalar<T>& factor, int page_size, Tiling tile, const RangeCheck& check) {
  const Int i = block_id(0), head = block_id(1), batch = block_id(2);
  const Scalar<int64_t> length = item(lengths.load_vector({batch}, 1)),
                        count = counts ? item(counts->load_vector({batch}, 1)) : astype<int64_t>(x.shape(2));
  const Scalar<bool> fits =
      count >= 0 && count <= x.shape(2) && count <= length && length <= table.shape(1) * page_size;
  const Tile<int, 2> row = as_column(i * tile.rows + arange(tile.rows));
  const auto is_new = fits && row < count;
  const Tile<int, 2> positions = where(is_new, astype<int>(where(fits, length - count, 0)) + row, 0);
  const Pages pages(table, batch, page_size);
  const auto page = pages.page_of(positions);
  const auto is_inside = page >= 0 && page < cache.shape(0);
  check.require(fits && (is_inside || !is_new));
  cache.scatter(pages.elements(positions, head, tile.columns), x.load({batch, head, i, 0}, tile) * factor,
                is_new && is_inside);
}

}  // namespace

void check_pages(const Call& call, const Tensor& cache, const Tensor& table, const Tensor& lengths) {
  call.require_integers(table);
  call.require(bool(lengths), "a page table needs lengths");
  call.require(table.rank == 2 && table.extent(0) == lengths.extent(0), "page_table must be [batch, page]");
  call.require(cache.extent(2) > 0, "a page must hold a position");
  call.require(table.extent(1) * cache.extent(2) <= kMaxExtent,
               "page_table lists more positions than an axis may have");
}

void append_to_cache(const On& stream, const Tensor& cache, const Tensor& x, const Tensor& page_table,
                     const Tensor& lengths, const Tensor& counts, double scale) {
  constexpr int kMostFeatures = 1024, kElements = 2048;
  Call call("append_to_cache", stream,
            {{"cache", cache},
             {"x", x},
             {"page_table", page_table},
             {"lengths", lengths},
             {"counts", counts, kOptional}});
  call.require(cache.rank == 4 && x.rank == 4,
               "cache must be [page, head, position, feature], and x [batch, head, position, feature]");
  call.require_floats(x);
  if (!is_fp8(cache.type)) call.require_floats(cache);
  call.output(cache, cache.type, {cache.extent(0), x.extent(1), cache.extent(2), x.extent(3)});
  call.require(x.extent(3) <= kMostFeatures, "a head may have up to 1024 features");
  for (const Tensor* numbers : {&lengths, &counts}) {
    call.require_integers(*numbers);
    call.require_shape(*numbers, {x.extent(0)});
  }
  check_pages(call, cache, page_table, lengths);
  call.require(std::isnormal(static_cast<float>(scale)), "the scale must be finite, and not zero");
  if (size_of(x) == 0) return;
  const int features = covering(x.extent(3), 1, kMostFeatures);
  const Tiling tile{x.extent(2) == 1 ? 1 : kElements / features, features};
  with_float_for(x.type, [&]<typename T>(T) {
    call.launch("append_to_cache", append_kernel<T>,
                {ceil_div(x.extent(2), tile.rows), x.extent(1), x.extent(0)}, call.apart(x, {cache}), cache,
                page_table, lengths, counts, 1 / scale, static_cast<int>(cache.extent(2)), tile,
                call.range_check(
                    "append_to_cache: a page is outside the cache, or a length or count is out of range"));
  });
}

}  // namespace anytile::ops
