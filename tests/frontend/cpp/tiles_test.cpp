#include <cmath>

#include "api_support.h"

namespace anytile {
namespace {

using Tiles = OnDevice;
ANYTILE_ON_DEVICES(Tiles, "check", "cpu", "cuda", "hip");

using I = std::vector<int>;
using F = std::vector<float>;
using Bytes = std::vector<uint8_t>;

template <typename X, typename Y>
using Sum = decltype(std::declval<X>() + std::declval<Y>());
static_assert(std::same_as<Sum<Tile<float16, 1>, double>, Tile<float16, 1>>);
static_assert(std::same_as<Sum<Tile<int8_t, 1>, int>, Tile<int8_t, 1>>);
static_assert(std::same_as<Sum<double, Tile<int, 2>>, Tile<float, 2>>);
static_assert(std::same_as<Sum<Tile<int64_t, 2>, Tile<float16, 1>>, Tile<float16, 2>>);
static_assert(std::same_as<Sum<Scalar<bfloat16>, Tile<float, 1>>, Tile<float, 1>>);
static_assert(std::same_as<Sum<Scalar<bool>, Scalar<bool>>, Scalar<int>>);
static_assert(std::same_as<Sum<Scalar<long long>, Scalar<long>>, Scalar<int64_t>>);

TEST_P(Tiles, IntegerDivisionsRoundEachTheirWay) {
  EXPECT_EQ(result_of([] {
              const auto x = astile<int>({7, -7, 7, -6}), y = astile<int>({2, 2, -2, -2});
              return cat(cat(cat(x / y, x % y, 0), cat(floor_div(x, y), mod(x, y), 0), 0),
                         cat(cat(ceil_div(x, y), x >> 1, 0), cat(~x, abs(-x), 0), 0), 0);
            }),
            (I{3, -3, -3, 3, 1, -1, 1, 0,  3,  -4, -4, 3, 1, 1, -1, 0,
               4, -3, -3, 3, 3, -4, 3, -3, -8, 6,  -8, 5, 7, 7, 7,  6}));
}

TEST_P(Tiles, UnsignedAndNarrowIntegersKeepTheirType) {
  EXPECT_EQ(result_of([] {
              const auto x = astile<uint8_t>({200, 3});
              return cat(cat(x + 100, x / 3, 0), cat(x >> 1, where(x > 100, ~x, maximum(x, 130)), 0), 0);
            }),
            (Bytes{44, 103, 66, 1, 100, 1, 55, 130}));
}

TEST_P(Tiles, OperatorsBroadcast) {
  EXPECT_EQ(result_of([] { return expand_dims(arange(2), 1) * 10 + arange(4) + 0.5; }),
            (F{0.5, 1.5, 2.5, 3.5, 10.5, 11.5, 12.5, 13.5}));
  EXPECT_EQ(result_of([] {
              const auto x = arange(4);
              return (x == Scalar<int64_t>(1) || 3 == x || x != abs(x)) && !(Scalar<int>(3) == x);
            }),
            (Bytes{0, 1, 0, 0}));
}

TEST_P(Tiles, MathsFunctionsAreTheHosts) {
  // Each is applied to 0.7, by a lambda that takes a tile or a double.
  const auto all = [](const auto& x) {
    using std::abs, std::sqrt, std::exp, std::exp2, std::log, std::log2, std::sin, std::cos, std::tan,
        std::sinh, std::cosh, std::tanh, std::floor, std::ceil, std::pow, std::atan2, std::fma;
    return std::vector{abs(-x),   sqrt(x),     exp(x),       exp2(x), log(x),  log2(x),  sin(x),
                       cos(x),    tan(x),      sinh(x),      cosh(x), tanh(x), floor(x), ceil(x),
                       pow(x, 3), atan2(x, 2), fma(x, 2, 3), 1 - x,   1 / x};
  };
  const std::vector<double> expected = all(0.7);
  std::vector<double> actual(expected.size());
  run(
      {1},
      [&](const Scalar<double>& x, const Array<double, 1>& out) {
        int i = 0;
        for (const Scalar<double>& y : all(x)) store(out, {i++}, y);
      },
      0.7, actual);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_DOUBLE_EQ(actual[i], expected[i]) << i;
}

TEST_P(Tiles, OptionsChangeRoundingAndNaN) {
  const F results = result_of([] {
    const auto one = astile<float>({1}), nan = astile<float>({NAN});
    return cat(cat(cat(add(one, 1e-10, {Rounding::Up}), mul(one, 1e-40, {.flush_to_zero = true}), 0),
                   cat(maximum(one, nan), rsqrt(one * 4), 0), 0),
               cat(cat(astype<float>(isnan(minimum(one, nan, {.propagate_nan = true}))), mod(-one, 3), 0),
                   cat(-one % 3, floor_div(-one, 3), 0), 0),
               0);
  });
  EXPECT_EQ(results, (F{std::nextafter(1.0F, 2.0F), 0, 1, 0.5, 1, 2, -1, -1}));
}

TEST_P(Tiles, AProductFusesIntoItsOnlySum) {
  const float x = 1 + 0x1p-12F;  // Its square needs one bit more than a float has.
  F out(3);
  run(
      {1},
      [](const Scalar<float>& a, const Floats& y) {
        store(y, {0}, a * a - (1 + 0x1p-11));
        const auto square = a * a;
        store(y, {1}, square - (1 + 0x1p-11));
        store(y, {2}, square);
      },
      x, out);
  EXPECT_EQ(out, (F{0x1p-24F, 0, 1 + 0x1p-11F}));
}

TEST_P(Tiles, Conversions) {
  EXPECT_EQ(result_of([] {
              const auto x = astile<float>({-2.75, 1.0009});
              return cat(cat(astype<float>(astype<int>(x)), astype<float>(astype<bool>(x - 1.0009)), 0),
                         cat(astype<float>(astype<float16>(x, Rounding::Zero)),
                             astype<float>(astype<float8_e5m2>(astype<int>(x * 2))), 0),
                         0);
            }),
            (F{-2, 1, 1, 0, -2.75, 1, -5, 2}));
  EXPECT_EQ(result_of([] { return bitcast<uint32_t>(astile<float>({1})); }), std::vector{0x3f800000U});
  EXPECT_EQ(result_of([] { return pack_to_bytes(astile<int16_t>({0x0102, -1})); }), (Bytes{2, 1, 255, 255}));
  EXPECT_EQ(result_of([] {
              return astype<float>(unpack_from_bytes<float4_e2m1fn>(astile<uint8_t>({0x72, 0x09})));
            }),
            (F{1, 6, -0.5, 0}));
  EXPECT_EQ(static_cast<float>(bfloat16(1.00390625)), 1);
}

TEST_P(Tiles, Rearrangements) {
  const auto matrix = [] { return reshape(arange(8), {2, -1}); };
  EXPECT_EQ(result_of([&] { return transpose(matrix()); }), (I{0, 4, 1, 5, 2, 6, 3, 7}));
  EXPECT_EQ(result_of([] {
              return permute(reshape(arange(8), {2, 2, 2}), {2, 0, 1});
            }),
            (I{0, 2, 4, 6, 1, 3, 5, 7}));
  EXPECT_EQ(result_of([&] {
              return insert(matrix(), {0, 0}, extract(matrix(), {1, block_id(0) + 1}, {1, 2}));
            }),
            (I{6, 7, 2, 3, 4, 5, 6, 7}));
  EXPECT_EQ(result_of([] {
              return broadcast_to(arange(2), {2, 2}) + full<int>({2, 1}, item(ones<int>({1, 1})));
            }),
            (I{1, 2, 1, 2}));
}

TEST_P(Tiles, ReductionsOverSeveralAxes) {
  const auto cube = [] { return reshape(astile<int>({1, 2, 3, 4, 5, 6, 7, 8}), {2, 2, 2}); };
  EXPECT_EQ(result_of([&] { return cat(sum(cube(), {0, -1}), max(cube(), {2, 1}), 0); }), (I{14, 22, 4, 8}));
  EXPECT_EQ(result_of([&] { return cube() - min(cube(), {0, 1}, keepdims); }), (I{0, 0, 2, 2, 4, 4, 6, 6}));
  EXPECT_TRUE(fails_with("tiles_test.cpp", [&] { result_of([&] { return sum(cube(), {0, -3}); }); }));
}

TEST_P(Tiles, Reductions) {
  EXPECT_EQ(result_of([] {
              const auto x = reshape(astile<int>({-3, -1, -1, -2, 5, 2, 5, 4}), {2, 4});
              return cat(
                  cat(cat(sum(x, 1), prod(x, -1), 0), cat(max(x, 1), min(x, 1), 0), 0),
                  cat(cat(argmax(x, 1), argmin(x, 1), 0), sum(x - sum(x, 0, keepdims), 0) + sum(x > 0), 0),
                  0);
            }),
            (I{-7, 16, 6, 200, -1, 5, -3, 2, 1, 0, 0, 1, 2, 3, 0, 2}));
  EXPECT_EQ(result_of([] {
              const auto x = astile<float>({NAN, 1, 2, NAN});
              return cat(argmax(x, 0, keepdims), argmax(x, 0, keepdims, {.propagate_nan = true}), 0);
            }),
            (I{2, 0}));
}

TEST_P(Tiles, ScansAndLambdas) {
  EXPECT_EQ(result_of([] {
              const auto x = arange(4) + 1;
              const auto ored = scan(
                  x, 0, [](const auto& a, const auto& b) { return a | b; }, 0);
              return cat(cat(cumsum(x), cumprod(x, 0, reversed), 0),
                         cat(ored, x * reduce(x, 0, std::bit_xor(), 0), 0), 0);
            }),
            (I{1, 3, 6, 10, 24, 24, 12, 4, 1, 3, 3, 7, 4, 8, 12, 16}));
  // y = 2 * y + x is not commutative, so this tells the accumulator from the element.
  EXPECT_EQ(
      result_of([] {
        const auto compose = [](const auto& a, const auto& b, const auto& c, const auto& d) {
          return std::tuple{a * c, b * c + d};
        };
        return std::get<1>(scan(std::tuple{full<int>({4}, 2), arange(4) + 1}, 0, compose, std::tuple{1, 0}));
      }),
      (I{1, 4, 11, 26}));
}

TEST_P(Tiles, Mmas) {
  const auto matrix = [] { return reshape(arange<float>(4), {2, 2}); };
  EXPECT_EQ(result_of([&] {
              return mma(astype<float16>(matrix()), astype<float16>(matrix()), ones<float>({2, 2, 2}));
            }),
            (F{3, 4, 7, 12, 3, 4, 7, 12}));
  EXPECT_EQ(result_of([&] {
              return cat(matmul(matrix(), arange<float>(2)), matmul(arange<float>(2), matrix()), 0);
            }),
            (F{1, 3, 2, 3}));
  EXPECT_EQ(result_of([] {
              return mma(full<uint8_t>({1, 2}, 200), full<int8_t>({2, 1}, -3), zeros<int>({1, 1}));
            }),
            I{-1200});
  EXPECT_EQ(result_of([] {
              return mma_scaled(ones<float8_e4m3fn>({1, 32}), full<float8_e8m0fnu>({1, 1}, 2),
                                ones<float8_e4m3fn>({32, 1}), full<float8_e8m0fnu>({1, 1}, 4),
                                ones<float>({1, 1}));
            }),
            F{257});
}

TEST_P(Tiles, WhatNvidiasCompilerLacks) {
  EXPECT_NEAR(result_of([] { return erf(full<float>({1}, 0.7)); })[0], std::erf(0.7), 3e-7);
  EXPECT_EQ(result_of([] {
              return mma(full<float8_e4m3fn>({16, 32}, 1.125), full<float8_e5m2>({32, 16}, 1024),
                         zeros<float>({16, 16}));
            }),
            F(256, 32 * 1152));
}

}  // namespace
}  // namespace anytile
