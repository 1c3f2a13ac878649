// Quantises a matrix by groups, and restores it.
#include "ops/quantized.h"

#include "ops/rows.h"

namespace anytile::ops {
namespace {

using Floats = Tile<float, 2>;

/// The codes that a type holds. Without zero points they lie about `middle`.
struct CodeRange {
  float lowest, highest, middle;
};

CodeRange range_of(DType codes) {
  if (codes == DType::UInt8) return {0, 15, 8};
  if (codes == DType::Int8) return {-128, 127, 0};
  return codes == DType::Float8E4M3FN ? CodeRange{-448, 448, 0} : CodeRange{-57344, 57344, 0};
}

/// A tile block has `tile.rows` rows of one group.
void choose_scales_kernel(const ArrayAs<float, 2>& x, const QuantizedArray<float>& w, Tiling tile) {
  const Int i = block_id(1), j = block_id(0);
  const int pieces = w.group / tile.columns;
  const Int first = j * pieces, all = ceil_div(x.shape(1), tile.columns);
  constexpr Maths kKeepsNan{.propagate_nan = true};
  Floats lows = filled<float>(tile, 0), highs = lows;
  for (const Int& piece : range(first, w.group == 0 ? all : minimum(first + pieces, all))) {
    const Floats numbers = x.load({i, piece}, tile);
    lows = minimum(lows, numbers, kKeepsNan);
    highs = maximum(highs, numbers, kKeepsNan);
  }
  const Floats low = min(reshape(lows, {tile.rows / w.rows_in_group, -1}), 1, keepdims, kKeepsNan);
  const Floats high = max(reshape(highs, {tile.rows / w.rows_in_group, -1}), 1, keepdims, kKeepsNan);
  const auto [lowest, highest, middle] = range_of(w.codes.type());
  // Four bits have one more code below zero than above. With a scale of either sign, the largest magnitude
  // gets that one.
  const Floats wanted = w.zero_points       ? high / (highest - lowest) - low / (highest - lowest)
                        : w.has_four_bits() ? where(-low > high, low, high) / (lowest - middle)
                                            : maximum(high, -low, kKeepsNan) / highest;
  const float least = w.scales.type() == DType::Float16 ? 0x1p-24F : 0x1p-120F;
  const Floats scale = w.scales.convert(where(abs(wanted) < least, least, wanted)).as<float>();
  w.scales.store({i, j}, scale);
  if (w.zero_points) w.zero_points->store({i, j}, minimum(floor(lowest - low / scale + 0.5), highest));
}

void encode_kernel(const ArrayAs<float, 2>& x, const QuantizedArray<float>& w, Tiling tile) {
  const Int i = block_id(1), j = block_id(0);
  const auto [lowest, highest, middle] = range_of(w.codes.type());
  const Floats scaled = x.load({i, j}, tile) / w.of_groups(w.scales, i, j, tile);
  if (is_fp8(w.codes.type())) return w.codes.store({i, j}, scaled);
  const Floats shifted = w.zero_points ? scaled + w.of_groups(*w.zero_points, i, j, tile) : scaled + middle;
  const auto codes = astype<int>(minimum(maximum(floor(shifted + 0.5), lowest), highest));
  if (!w.has_four_bits()) return w.codes.store({i, j}, codes);
  w.codes.store({i, j}, sum(reshape(codes, {tile.rows, -1, 2}) << (4 * arange(2)), 2));
}

void decode_kernel(const QuantizedArray<float>& w, const ArrayAs<float, 2>& out, Tiling tile) {
  out.store({block_id(1), block_id(0)}, w.load(block_id(1), block_id(0), tile));
}

/// Its columns lie within one group.
Tiling tile_within_group(const Quantized& w) {
  const int columns = w.group == 0 ? 128 : std::min(w.group, 128);
  return {std::max(4096 / columns, w.rows_in_group), columns};
}

Grid grid_over(const Tensor& x, Tiling tile) {
  return {ceil_div(x.extent(1), tile.columns), ceil_div(x.extent(0), tile.rows)};
}

void check_matrix(const Call& call, const Tensor& x) {
  call.require_floats(x);
  call.require(x.rank == 2 && x.type != DType::Float64,
               "the matrix must have two axes, and be of float16, bfloat16 or float32");
}

}  // namespace

void check_quantized(const Call& call, const Quantized& w, int64_t columns) {
  const auto is_power_of_two = [](int n, int least, int most) {
    return n >= least && n <= most && std::has_single_bit(static_cast<unsigned>(n));
  };
  call.require(w.codes.rank == 2 && (has_four_bits(w) || w.codes.type == DType::Int8 || is_fp8(w.codes.type)),
               "codes must be a matrix of int8, of FP8, or of uint8 with two in each");
  call.require(w.group == 0 || is_power_of_two(w.group, 16, 4096),
               "a group must be a whole row, or a power of two from 16 to 4096 columns");
  call.require(is_power_of_two(w.rows_in_group, 1, 128), "a group must have a power of two up to 128 rows");
  call.require_shape(w.codes, {w.codes.extent(0), has_four_bits(w) ? ceil_div(columns, 2) : columns});
  call.require_floats(w.scales);
  call.require_numbers(w.zero_points);
  call.require(!w.zero_points || !is_fp8(w.codes.type), "FP8 has no zero points");
  for (const Tensor* numbers : {&w.scales, &w.zero_points})
    call.require_shape(*numbers, {ceil_div(w.codes.extent(0), w.rows_in_group),
                                  w.group == 0 ? 1 : ceil_div(columns, w.group)});
}

void quantize_groups(const On& stream, const Tensor& x, const Quantized& out) {
  Call call(
      "quantize_groups", stream,
      {{"x", x}, {"codes", out.codes}, {"scales", out.scales}, {"zero_points", out.zero_points, kOptional}});
  check_matrix(call, x);
  check_quantized(call, out, x.extent(1));
  call.require_shape(x, {out.codes.extent(0), x.extent(1)});
  for (const Tensor* part : {&out.codes, &out.scales, &out.zero_points})
    if (*part) call.output(*part, part->type, shape_of(*part));
  const Tensor numbers = call.apart(x, {out.codes, out.scales, out.zero_points});
  const Tiling tile = tile_within_group(out);
  call.launch("choose_scales", choose_scales_kernel, {out.scales.extent(1), ceil_div(x.extent(0), tile.rows)},
              numbers, out, tile);
  call.launch("encode", encode_kernel, grid_over(x, tile), numbers, out, tile);
}

void dequantize(const On& stream, const Quantized& w, const Tensor& out) {
  Call call(
      "dequantize", stream,
      {{"codes", w.codes}, {"scales", w.scales}, {"zero_points", w.zero_points, kOptional}, {"out", out}});
  check_matrix(call, out);
  check_quantized(call, w, out.extent(1));
  call.output(out, out.type, {w.codes.extent(0), out.extent(1)});
  const Quantized apart{call.apart(w.codes, {out}), call.apart(w.scales, {out}),
                        call.apart(w.zero_points, {out}), w.group, w.rows_in_group};
  const Tiling tile{32, 128};
  call.launch("dequantize", decode_kernel, grid_over(out, tile), apart, out, tile);
}

}  // namespace anytile::ops
