// Checks the arguments that the passes of attention share.
#include <cmath>

#include "ops/attention.h"

namespace anytile::ops {
namespace {

void check_arrays(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                  const Attention& options) {
  call.require(q.rank == 4 && k.rank == 4 && v.rank == 4,
               "q, k and v must be [batch, head, position, feature]");
  call.require_floats(q);
  call.require(k.type == v.type && (k.type == q.type || (is_fp8(k.type) && q.type != DType::Float64)),
               "q, k and v must be of one type, or k and v of one FP8 type");
  call.require_shape(k,
                     {options.page_table ? k.extent(0) : q.extent(0), k.extent(1), k.extent(2), q.extent(3)});
  call.require_shape(v, {k.extent(0), k.extent(1), k.extent(2), v.extent(3)});
  call.require(q.extent(1) == k.extent(1) || (k.extent(1) > 0 && q.extent(1) % k.extent(1) == 0),
               "the heads of q must be a multiple of those of k");
  static_assert(kMaxFeatures == 256);
  call.require(std::min(q.extent(3), v.extent(3)) > 0 && std::max(q.extent(3), v.extent(3)) <= kMaxFeatures,
               "a head must have 1 to 256 features");
}

void check_lengths(const Call& call, const Tensor& q, const Tensor& k, const Attention& options) {
  for (const Tensor* lengths : {&options.lengths, &options.query_lengths}) {
    call.require_integers(*lengths);
    call.require_shape(*lengths, {q.extent(0)});
  }
  if (options.page_table) check_pages(call, k, options.page_table, options.lengths);
  check_starts(call, options.cumulative_lengths);
  check_starts(call, options.key_cumulative_lengths);
  if (!options.cumulative_lengths)
    return call.require(!options.key_cumulative_lengths, "key_cumulative_lengths needs cumulative_lengths");
  call.require(q.extent(0) == 1, "packed sequences lie along the positions of a batch of 1");
  call.require(!options.lengths && !options.query_lengths && !options.mask,
               "packed sequences take no lengths, mask or page table");
  call.require_shape(options.key_cumulative_lengths, shape_of(options.cumulative_lengths));
  call.require(options.key_cumulative_lengths || k.extent(2) == q.extent(2),
               "k has other positions than q, so give key_cumulative_lengths");
}

}  // namespace

int64_t key_capacity(const Tensor& k, const Attention& options) {
  return k.extent(2) * (options.page_table ? options.page_table.extent(1) : 1);
}

AttentionSetup set_up_attention(Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                                const Attention& given) {
  check_arrays(call, q, k, v, given);
  check_lengths(call, q, k, given);
  Attention options = given;
  const int64_t keys = key_capacity(k, given);
  if (given.mask) {
    if (given.mask.type != DType::Bool) call.require_floats(given.mask);
    const Extents shape{q.extent(0), q.extent(1), q.extent(2), keys};
    if (!broadcast(given.mask, shape))
      call.refuse(fmt::format("mask must broadcast to [{}]", fmt::join(shape, ", ")));
  }
  call.require(given.window >= 0, "the window must be positive");
  if (given.window >= std::max(q.extent(2), keys)) options.window = 0;
  call.require(given.soft_cap >= 0 && std::isfinite(static_cast<float>(given.soft_cap)),
               "the soft cap must be positive and finite");
  call.require(given.dropout >= 0 && static_cast<float>(given.dropout) < 1,
               "dropout must be at least 0, and below 1");
  options.seed = given.dropout > 0 ? checked_seed(call, given.seed) : Tensor();
  if (!given.key_cumulative_lengths) options.key_cumulative_lengths = given.cumulative_lengths;

  const double scale = given.scale.value_or(1 / std::sqrt(q.extent(3))) * given.k_scale;
  const double rounded = q.type == DType::Float64 ? scale : static_cast<float>(scale);
  call.require(std::isfinite(rounded) && std::isfinite(given.v_scale), "the scale must be finite");
  AttentionSetup setup{options, rounded == 0 ? 0 : scale < 0 ? -1 : 1, rounded == 0 ? 1 : std::abs(scale)};
  if (given.lengths || given.query_lengths)
    setup.error = call.range_check(
        given.page_table
            ? "attention: a page is outside the cache, or a length is negative or more than its pages hold"
            : "attention: a length is negative, or more than the cache holds");
  return setup;
}

void keep_apart(Call& call, AttentionSetup& setup, const Tensor& q, int64_t keys,
                std::initializer_list<Tensor> outputs) {
  Attention& options = setup.options;
  for (Tensor* x : {&options.lengths, &options.query_lengths, &options.mask, &options.cumulative_lengths,
                    &options.key_cumulative_lengths, &options.seed, &options.page_table})
    *x = call.apart(*x, outputs);
  options.mask = broadcast(options.mask, {q.extent(0), q.extent(1), q.extent(2), keys});
}

AttentionBlocks blocks_along(Call& call, AttentionSetup setup, const Tensor& own, const Tensor& other,
                             bool owns_keys, int length) {
  const Tensor &of_queries = setup.options.cumulative_lengths,
               &of_keys = setup.options.key_cumulative_lengths;
  if (!of_queries) return {setup, ceil_div(own.extent(2), length)};
  setup.packed_tiles = plan_packed_tiles(
      call, {owns_keys ? of_keys : of_queries, own.extent(2)},
      {owns_keys ? of_queries : of_keys, other.extent(2)}, length,
      "attention: cumulative lengths must start at 0, never fall, and end within the positions");
  return {setup, setup.packed_tiles.extent(0)};
}

}  // namespace anytile::ops
