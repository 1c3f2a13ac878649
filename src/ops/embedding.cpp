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

/// Links each token to the next with the same index, or to -1, and marks those that no earlier one links to.
void link_tokens_kernel(const ArrayAs<int64_t, 1>& indices, const ArrayAs<int, 1>& links,
                        const ArrayAs<int, 1>& is_first, Tiling tile) {
  const auto token = as_column(block_id(0) * tile.rows + arange(tile.rows));
  const auto own = as_column(astype<int>(indices.load_vector({block_id(0)}, tile.rows)));
  const Int count = indices.shape(0);
  auto next = full<int>({tile.rows, tile.columns}, count), first = next;
  for (const Int& j : range(ceil_div(count, tile.columns))) {
    const auto other = as_row(j * tile.columns + arange(tile.columns));
    const auto match =
        where(own == as_row(astype<int>(indices.load_vector({j}, tile.columns))), other, count);
    first = minimum(first, match);
    next = minimum(next, where(other > token, match, count));
  }
  const auto link = min(next, 1);
  links.store({block_id(0)}, where(link < count, link, -1));
  is_first.store({block_id(0)}, reshape(astype<int>(min(first, 1, keepdims) == token), {tile.rows}));
}

/// The first token of each entry adds up the gradients of all, in order.
template <typename T>
void sum_tokens_kernel(const ArrayAs<T, 2>& grad, const ArrayAs<int64_t, 1>& indices,
                       const ArrayAs<int, 1>& links, const ArrayAs<int, 1>& is_first,
                       const ArrayAs<T, 2>& grad_table, int features, const RangeCheck& check) {
  Int token = block_id(1);
  const Scalar<int64_t> entry = item(indices.load_vector({token}, 1));
  const Scalar<bool> is_valid = entry >= 0 && entry < grad_table.shape(0);
  check.require(is_valid);
  if_(is_valid && item(is_first.load_vector({token}, 1)) != 0, [&] {
    auto total = grad_table.load_vector({astype<int>(entry), block_id(0)}, features);
    while_([&] { return token >= 0; },
           [&] {
             total += grad.load_vector({token, block_id(0)}, features);
             token = item(links.load_vector({token}, 1));
           });
    grad_table.store({astype<int>(entry), block_id(0)}, total);
  });
}

}  // namespace

void embedding_backward(const On& stream, const Tensor& grad, const Tensor& indices,
                        const Tensor& grad_table) {
  // Linking compares every token with every other, so it takes this many at a time.
  constexpr int64_t kTokensAtOnce = 16384;
  Call call("embedding_backward", stream, {{"grad", grad}, {"indices", indices}, {"grad_table", grad_table}});
  call.require(grad_table.rank == 2, "grad_table must be [entries, features]");
  call.require_floats(grad);
  call.require_integers(indices);
  Extents shape = shape_of(indices);
  shape.push_back(grad_table.extent(1));
  call.require_shape(grad, shape);
  call.output(grad_table, grad.type, shape_of(grad_table));
  const auto flat = [&](const Tensor& x) {
    return call.flattened(call.apart(x, {grad_table}), 0, indices.rank);
  };
  const Tensor grads = flat(grad), entries = flat(indices);
  const int64_t tokens = entries.extent(0);
  const bool needs_wider_sums = tokens > kTokensAtOnce && bytes_of(grad.type) == 2;
  const Tensor sums = needs_wider_sums ? call.scratch(DType::Float32, shape_of(grad_table)) : grad_table;
  const Tensor notes = call.scratch(DType::Int32, {2, std::min(tokens, kTokensAtOnce)});
  fill_with_zeros(call, sums);
  const Tiling of_pairs{16, 128};
  const int features = covering(grad_table.extent(1), 32, 1024);
  for (int64_t first = 0; first < tokens; first += kTokensAtOnce) {
    const int64_t count = std::min(kTokensAtOnce, tokens - first);
    const Tensor own = sliced(entries, 0, first, count), links = sliced(at_index(notes, 0, 0), 0, 0, count),
                 is_first = sliced(at_index(notes, 0, 1), 0, 0, count);
    call.launch("link_tokens", link_tokens_kernel, {ceil_div(count, of_pairs.rows)}, own, links, is_first,
                of_pairs);
    with_float_for(grad.type, [&]<typename T>(T) {
      call.launch("embedding_backward", sum_tokens_kernel<T>,
                  {ceil_div(grad_table.extent(1), features), count}, sliced(grads, 0, first, count), own,
                  links, is_first, sums, features,
                  call.range_check("embedding_backward: an index is outside the table"));
    });
  }
  if (needs_wider_sums) copy_elements(call, sums, grad_table);
}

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
