// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Number i is word i % 4 of what counter i / 4 gives.
#include <cmath>
#include <numbers>

#include "ops/call.h"

namespace anytile::ops {
namespace {

enum class Distribution : uint8_t { Bits, Uniform, Normal };

constexpr int kCounters = 256;

using Word = Tile<uint32_t, 2>;

template <size_t Rank>
std::array<Tile<uint32_t, Rank>, 2> low_and_high(const Tile<uint64_t, Rank>& x) {
  return {astype<uint32_t>(x), astype<uint32_t>(x >> 32)};
}

std::array<Word, 4> philox(const Tile<uint64_t, 2>& counter, const Scalar<uint64_t>& seed) {
  auto [key0, key1] = low_and_high(seed);
  const auto [low, high] = low_and_high(counter);
  std::array<Word, 4> x{low, high, zeros<uint32_t>({kCounters, 1}), zeros<uint32_t>({kCounters, 1})};
  for (int round = 0; round < 10; ++round) {
    const auto [low0, high0] = low_and_high(astype<uint64_t>(x[0]) * 0xD2511F53U);
    const auto [low1, high1] = low_and_high(astype<uint64_t>(x[2]) * 0xCD9E8D57U);
    x = {high1 ^ x[1] ^ key0, low1, high0 ^ x[3] ^ key1, low0};
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  }
  return x;
}

/// A number in [0, 1), made of the word's highest `bits` bits.
template <typename T>
Tile<T, 2> fraction(const Word& word, int bits) {
  return astype<T>(word >> (32 - bits)) * std::ldexp(1.0, -bits);
}

template <typename T>
Tile<T, 1> in_turn(const std::array<Tile<T, 2>, 4>& x) {
  const auto lane = as_row(arange(4));
  return reshape(where(lane < 2, where(lane == 0, x[0], x[1]), where(lane == 2, x[2], x[3])), {-1});
}

/// Leaves out the first `skipped` words of the first counter. A uniform number has `bits` bits.
template <typename T>
void random_kernel(const ArrayAs<T, 1>& out, const Scalar<uint64_t>& seed,
                   const Scalar<uint64_t>& first_counter, int skipped, Distribution distribution, int bits) {
  const auto words =
      philox(first_counter + astype<uint64_t>(as_column(block_id(0) * kCounters + arange(kCounters))), seed);
  const auto at = block_id(0) * (4 * kCounters) + arange(4 * kCounters) - skipped;
  if (distribution == Distribution::Bits) return out.scatter(at, in_turn(words));
  constexpr int kAllBits = std::min(std::numeric_limits<T>::digits, 32);
  const auto number = [&](int i) {
    if (distribution == Distribution::Uniform) return fraction<T>(words[i], bits);
    // The Box-Muller transform.
    const auto radius = sqrt(-2 * log(1 - fraction<T>(words[i & 2], kAllBits)));
    const auto angle = (fraction<T>(words[i | 1], kAllBits) - 0.5) * (2 * std::numbers::pi);
    return radius * (i % 2 == 0 ? cos(angle) : sin(angle));
  };
  out.scatter(at, in_turn<T>({number(0), number(1), number(2), number(3)}));
}

void draw(const char* name, Distribution distribution, const On& stream, const Tensor& out, uint64_t seed,
          uint64_t offset) {
  Call call(name, stream, {{"out", out}});
  if (distribution != Distribution::Bits) call.require_floats(out);
  call.output(out, distribution == Distribution::Bits ? DType::UInt32 : out.type, shape_of(out));
  const Tensor flat = merged(out, 0, out.rank), target = flat ? out : call.scratch(out.type, shape_of(out));
  // Few enough bits that no number rounds up to 1.
  const int bits = out.type == DType::BFloat16  ? 8
                   : out.type == DType::Float16 ? 11
                   : out.type == DType::Float32 ? 24
                                                : 32;
  const auto skipped = static_cast<int>(offset % 4);
  constexpr int64_t kInALaunch = int64_t{1} << 30;
  for (int64_t first = 0; first < size_of(out); first += kInALaunch) {
    const Tensor part =
        sliced(merged(target, 0, out.rank), 0, first, std::min(size_of(out) - first, kInALaunch));
    with_float_for(out.type, [&]<typename T>(T) {
      call.launch(name, random_kernel<T>, {ceil_div(part.extent(0) + skipped, 4 * kCounters)}, part, seed,
                  offset / 4 + first / 4, skipped, distribution, bits);
    });
  }
  if (!flat) copy_elements(call, target, out);
}

}  // namespace

void random_bits(const On& stream, const Tensor& out, uint64_t seed, uint64_t offset) {
  draw("random_bits", Distribution::Bits, stream, out, seed, offset);
}

void uniform(const On& stream, const Tensor& out, uint64_t seed, uint64_t offset) {
  draw("uniform", Distribution::Uniform, stream, out, seed, offset);
}

void normal(const On& stream, const Tensor& out, uint64_t seed, uint64_t offset) {
  draw("normal", Distribution::Normal, stream, out, seed, offset);
}

}  // namespace anytile::ops
