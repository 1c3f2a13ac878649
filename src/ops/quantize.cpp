#include <cmath>

#include "ops/call.h"

namespace anytile::ops {
namespace {

constexpr int kMaxMaxima = 1024;

/// The largest finite number in `maxima`, or zero if there is none.
Scalar<float> largest_of(const ArrayAs<float, 1>& maxima) {
  const auto known = maxima.load_vector({0}, kMaxMaxima);
  return max(where(known < INFINITY, known, 0));
}

/// Each tile block writes the largest number of the history, or without one, the largest magnitude in its
/// share of `x`.
void measure_kernel(const ArrayAs<float, 2>& x, const Optional<float, 1>& history,
                    const ArrayAs<float, 1>& maxima, Tiling tile) {
  const Scalar<float> known = history ? largest_of(*history) : Scalar<float>(0);
  const Int across = ceil_div(x.shape(1), tile.columns);
  auto largest = full<float>({tile.rows, tile.columns}, known);
  for (const Int& n :
       range(block_id(0), where(known > 0, 0, ceil_div(x.shape(0), tile.rows) * across), num_blocks(0))) {
    const auto magnitudes = abs(x.load({n / across, n % across}, tile));
    largest = maximum(largest, where(magnitudes < INFINITY, magnitudes, 0));
  }
  maxima.store({block_id(0)}, max(largest, {0, 1}));
}

/// `seen` holds the bits of a float. For magnitudes those are ordered as the numbers are, so an integer
/// maximum serves.
void quantize_kernel(const ArrayAs<float, 2>& x, const ArrayAs<float, 1>& scale,
                     const Optional<float, 2>& out, const Optional<float, 2>& transposed,
                     const std::optional<Array<uint32_t, 1>>& seen, Tiling tile) {
  const Int i = block_id(1), j = block_id(0);
  const auto elements = x.load({i, j}, tile);
  // Adding `elements * 0` turns an infinity into NaN, since the saturating conversion would hide it.
  const auto scaled = fma(elements, 0, elements * (1 / scale.load_vector({0}, 1)));
  if (out) out->store({i, j}, scaled);
  if (transposed) transposed->store({j, i}, transposed->convert(scaled).transposed());
  if (seen)
    atomic_max(*seen, 0, bitcast<uint32_t>(max(abs(elements), {0, 1})),
               {.memory_order = MemoryOrder::Relaxed});
}

/// Computes the scale, and clears `seen`.
void scale_kernel(const ArrayAs<float, 1>& maxima, const ArrayAs<float, 1>& scale,
                  const Optional<float, 1>& seen, const Scalar<float>& limit) {
  const auto largest = largest_of(maxima);
  // The lower limit keeps the scale's reciprocal finite.
  scale.store({0}, where(largest > 0, maximum(largest / limit, 0x1p-120), 1));
  if (seen) seen->store({0}, zeros<float>({1}));
}

}  // namespace

void quantize(const On& stream, const Tensor& x, const Tensor& out, const Tensor& transposed,
              const Tensor& scale, const Tensor& history, const Tensor& seen) {
  Call call("quantize", stream,
            {{"x", x},
             {"out", out, kOptional},
             {"transposed", transposed, kOptional},
             {"scale", scale},
             {"history", history, kOptional},
             {"seen", seen, kOptional}});
  call.require(x.rank == 2, "x must be a matrix");
  call.require_floats(x);
  call.require_floats(history);
  static_assert(kMaxMaxima == 1024);
  call.require(!history || (history.rank == 1 && history.extent(0) > 0 && history.extent(0) <= kMaxMaxima),
               "history must be a row of 1 to 1024 numbers");
  const DType type = (out ? out : transposed).type;
  call.require(type == DType::Float8E4M3FN || type == DType::Float8E5M2,
               "out or transposed must be given, of float8_e4m3fn or float8_e5m2");
  call.optional_output(out, type, shape_of(x));
  call.optional_output(transposed, type, shape_of(swapped(x)));
  for (const Tensor* number : {&scale, &seen}) call.optional_output(*number, DType::Float32, {});
  const Tensor elements = call.apart(x, {out, transposed, scale, seen});

  const Tiling strip{8, 512}, tile{64, call.hardware().is_emulated ? 64 : 128};
  const int64_t strips = ceil_div(x.extent(0), strip.rows) * ceil_div(x.extent(1), strip.columns);
  const int64_t blocks = std::clamp<int64_t>(std::min(strips, 8 * call.processors()), 1, kMaxMaxima);
  const Tensor maxima = call.scratch(DType::Float32, {blocks});
  call.launch("quantize_measure", measure_kernel, {blocks}, elements, history, maxima, strip);
  call.launch("quantize_scale", scale_kernel, {1}, maxima, with_axis(scale, 0), with_axis(seen, 0),
              type == DType::Float8E4M3FN ? 448 : 57344);
  Tensor bits = with_axis(seen, 0);
  if (bits) bits.type = DType::UInt32;
  call.launch("quantize", quantize_kernel,
              {ceil_div(x.extent(1), tile.columns), ceil_div(x.extent(0), tile.rows)}, elements,
              with_axis(scale, 0), out, transposed, bits, tile);
}

}  // namespace anytile::ops
