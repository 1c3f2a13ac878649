#include "ops/matmul_parts.h"
#include "ops/quantized.h"

namespace anytile::ops {
namespace {

using Sums = Tile<float, 2>;

/// The weights are restored in H, which is the type of `a`, and then multiplied.
template <typename H>
void scale_first_kernel(const ArrayAs<H, 2>& a, const QuantizedArray<H>& w, const ArrayAs<float, 4>& out,
                        const Epilogue<float>& epilogue, MatmulTile tile, bool is_split) {
  const Share share(a.shape(1), tile.k, out.shape(1), is_split);
  const Int i = block_id(0), j = block_id(1);
  Sums total = zeros<float>({tile.rows, tile.columns});
  for (const Int& k : range(share.first, share.end))
    total = mma(a.load({i, k}, {tile.rows, tile.k}), transpose(w.load(j, k, {tile.columns, tile.k})), total);
  out.store({0, share.split, i, j}, epilogue(total, j, out.type()));
}

/// The codes are multiplied as they are, which is exact, and each group's product is then scaled. A tile lies
/// within one group. With `odd_a`, `a` has only the even columns, so that four-bit codes need not be
/// interleaved.
template <typename H>
void scale_last_kernel(const ArrayAs<H, 2>& a, const Optional<H, 2>& odd_a,
                       const Optional<float, 2>& a_scales, const QuantizedArray<H>& w,
                       const ArrayAs<float, 4>& out, const Epilogue<float>& epilogue, MatmulTile tile,
                       bool is_split) {
  const Share share(a.shape(1), odd_a ? tile.k / 2 : tile.k, out.shape(1), is_split);
  const Int i = block_id(0), j = block_id(1);
  const Tiling of_w{tile.columns, tile.k};
  const auto add_products = [&](const Int& k, const Sums& sums) {
    if (is_fp8(a.type()))
      return mma(a.load_stored({i, k}, {tile.rows, tile.k}), w.codes.load_stored({j, k}, of_w).transposed(),
                 sums);
    const auto add = [&](const ArrayAs<H, 2>& left, const Tile<H, 3>& codes, const Sums& to) {
      const auto right = reshape(codes, {tile.columns, -1});
      return mma(left.load({i, k}, {tile.rows, static_cast<int>(right.shape(1))}), transpose(right), to);
    };
    if (!odd_a) return add(a, w.unscaled(j, k, of_w), sums);
    const auto centred = [&](const Tile<uint8_t, 2>& codes) {
      return w.less_zero_points(expand_dims(astype<H>(codes), 1), j, k, of_w);
    };
    const auto [even, odd] = w.halves(j, k, of_w);
    return add(*odd_a, centred(odd), add(a, centred(even), sums));
  };
  const auto scaled = [&](const Sums& sums, const Int& k) {
    const QuantizedArray<float> wide = w.template as<float>();
    const Sums of_columns = transpose(wide.of_groups(wide.scales, j, k, of_w));
    if (!a_scales) return sums * of_columns;
    return sums *
           (of_columns * a_scales->load({i, w.group == 0 ? Int(0) : k / (w.group / tile.k)}, {tile.rows, 1}));
  };
  Sums total = zeros<float>({tile.rows, tile.columns});
  for (const Int& k : range(share.first, share.end))
    total = w.group == 0 ? add_products(k, total)
                         : total + scaled(add_products(k, zeros<float>({tile.rows, tile.columns})), k);
  out.store({0, share.split, i, j}, epilogue(w.group == 0 ? scaled(total, 0) : total, j, out.type()));
}

struct QuantizedPlan {
  MatmulTile tile;
  bool scales_first = false;
  Choices choices = {};
};

QuantizedPlan plan_for(const Call& call, const Tensor& a, const Quantized& w) {
  const Hardware& hardware = call.hardware();
  const int64_t rows = a.extent(0);
  const auto within_group = [&](int k) { return w.group == 0 ? k : std::min(w.group, k); };
  if (hardware.kind == Hardware::Kind::Cpu)
    return rows > 8 && !is_fp8(a.type) ? QuantizedPlan{{covering(rows, 16, 128), 64, 256}, true}
                                       : QuantizedPlan{{covering(rows, 1, 128), 32, within_group(256)}};
  if (!hardware.is_gpu() || hardware.is_emulated || bytes_of(a.type) > 2)
    return {{covering(rows, 16, 64), 64, within_group(32)}};
  const bool is_hopper = hardware.kind == Hardware::Kind::Hopper;
  const int height = covering(rows, is_fp8(a.type) ? 64 : 16, is_hopper ? 128 : 64);
  if (!has_four_bits(w) || w.scales.type != a.type)
    return {{height, 128, within_group(is_hopper ? 128 : 64)}};
  if (height > 16 || !is_hopper) return {{height, 128, is_hopper ? 128 : 64}, true};
  // Restoring the weights takes longer than loading them, so each 16 columns get a warp.
  const int columns = 4 * ceil_div(w.codes.extent(0), 256) >= 3 * call.processors() ? 256 : 128;
  return {{covering(rows, 8, 16), columns, 256}, true, {.warps = columns / 16}};
}

void multiply_quantized(Call& call, const Tensor& a, const Tensor& a_scales, const Quantized& w,
                        const Tensor& out, const Matmul& epilogue) {
  const QuantizedPlan plan = plan_for(call, a, w);
  const MatmulTile tile = plan.tile;
  const int64_t down = ceil_div(a.extent(0), tile.rows), across = ceil_div(out.extent(1), tile.columns),
                k = a.extent(1);
  const int64_t splits = splits_of_k(ceil_div(k, tile.k), call.processors() / (down * across),
                                     call.hardware().is_gpu() ? 2 : 16);
  const Tensor target = target_of_splits(call, with_axis(out, 0), DType::Float32, splits);
  const Matmul& at_once = splits > 1 ? Matmul() : epilogue;
  const bool is_on_cpu = call.hardware().kind == Hardware::Kind::Cpu;
  Tensor even = a, odd;
  if (is_on_cpu && !plan.scales_first && has_four_bits(w) && k % 2 == 0) {
    const Tensor both = call.scratch(DType::Float32, {a.extent(0), 2, k / 2});
    if (k > 0) copy_elements(call, swapped(divided(a, 1, k / 2)), both);
    std::tie(even, odd) = std::pair(at_index(both, 1, 0), at_index(both, 1, 1));
  }
  const auto launch = [&]<typename H>(H) {
    if (plan.scales_first)
      return call.launch(plan.choices, "quantized_matmul", scale_first_kernel<H>, {down, across, splits}, a,
                         w, target, at_once, tile, splits > 1);
    call.launch(plan.choices, "quantized_matmul", scale_last_kernel<H>, {down, across, splits}, even, odd,
                a_scales, w, target, at_once, tile, splits > 1);
  };
  // A CPU would round after each step of arithmetic in 16 bits.
  is_on_cpu || bytes_of(a.type) != 2 ? launch(float{})
  : a.type == DType::Float16         ? launch(float16{})
                                     : launch(bfloat16{});
  join_splits(call, target, with_axis(out, 0), epilogue);
}

}  // namespace

void quantized_matmul(const On& stream, const Tensor& a, const Quantized& w, const Tensor& out,
                      const Matmul& options) {
  Call call("matmul", stream,
            {{"a", a},
             {"codes", w.codes},
             {"scales", w.scales},
             {"zero_points", w.zero_points, kOptional},
             {"bias", options.bias, kOptional},
             {"scale_a", options.scale_a, kOptional},
             {"out", out, kOptional}});
  call.require(a.rank > 0, "a must have an axis");
  if (!is_fp8(a.type)) call.require_floats(a);
  call.require(a.type != DType::Float64, "a quantised matmul takes no float64");
  check_quantized(call, w, a.extent(-1));
  call.require(!options.scale_b && bool(options.scale_a) == is_fp8(a.type) &&
                   (!is_fp8(a.type) || is_fp8(w.codes.type)),
               "a takes scales if, and only if, it is of FP8, and the weights must then be too");
  Extents shape = leading_shape(a, 1);
  shape.push_back(w.scales.extent(1));
  call.require_floats(options.scale_a);
  call.require_shape(options.scale_a, shape);
  shape.back() = w.codes.extent(0);
  call.require_floats(options.bias);
  call.require_shape(options.bias, {shape.back()});
  call.require_floats(out);
  const Tensor result = call.output(out, out ? out.type : is_fp8(a.type) ? DType::BFloat16 : a.type, shape);
  if (size_of(result) == 0) return;

  const auto apart = [&](const Tensor& x) { return call.apart(x, {result}); };
  const auto as_matrix = [&](const Tensor& x) { return call.flattened(apart(x), 0, a.rank - 1); };
  const Tensor flat = merged(result, 0, a.rank - 1),
               target = flat ? result : call.scratch(result.type, shape);
  multiply_quantized(call, as_matrix(a), as_matrix(options.scale_a),
                     {apart(w.codes), apart(w.scales), apart(w.zero_points), w.group, w.rows_in_group},
                     merged(target, 0, a.rank - 1), {apart(options.bias), options.activation});
  if (!flat) copy_elements(call, target, result);
}

}  // namespace anytile::ops
