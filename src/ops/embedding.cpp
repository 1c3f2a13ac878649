#include <cmath>

#include "ops/call.h"

namespace anytile::ops {
namespace {

template <typename T>
void embedding_kernel(const ArrayAs<T, 2>& table, const ArrayAs<int64_t, 2>& indices,
                      const ArrayAs<T, 3>& out, Tiling tile, const RangeCheck& check) {
  const auto entries = as_column(indices.load_vector({block_id(2), block_id(1)}, tile.rows));
  const auto is_valid = entries >= 0 && entries < table.shape(0);
  check.require(is_valid);
  const auto features = as_row(block_id(0) * tile.columns + arange(tile.columns));
  out.store({block_id(2), block_id(1), block_id(0)},
            where(is_valid, table.gather(std::tuple{entries, features}), NAN));
}

}  // namespace

void embedding(const On& stream, const Tensor& table, const Tensor& indices, const Tensor& out) {
  Call call("embedding", stream, {{"table", table}, {"indices", indices}, {"out", out, kOptional}});
  call.require(table.rank == 2, "table must be [entries, features]");
  call.require_floats(table);
  call.require_integers(indices);
  Extents shape = shape_of(indices);
  shape.push_back(table.extent(1));
  const Tensor result = call.output(out, table.type, shape), entries = call.apart(table, {result});
  constexpr int kElements = 2048;
  const int columns = covering(table.extent(1), 1, kElements);
  const auto launch = [&](const Tensor& chosen, const Tensor& to) {
    const Tiling tile{kElements / columns, columns};
    const Grid grid{ceil_div(to.extent(2), tile.columns), ceil_div(to.extent(1), tile.rows), to.extent(0)};
    with_float_for(table.type, [&]<typename T>(T) {
      call.launch("embedding", embedding_kernel<T>, grid, entries, chosen, to, tile,
                  call.range_check("embedding: an index is outside the table"));
    });
  };
  in_parts(indices.rank, 2, launch, call.apart(indices, {result}), result);
}

}  // namespace anytile::ops
