#pragma once

#include <numbers>

#include "ops/typeless.h"

namespace anytile::ops {

template <typename T>
Tile<T, 2> sigmoid(const Tile<T, 2>& x) {
  return 1 / (1 + exp2(x * -std::numbers::log2e));
}

/// `sigmoid` uses the quicker `exp2`, whose scaled argument is rounded. That costs the last bits, which only
/// a 16-bit `result` can spare. GELU need not care, since its argument is rounded anyway.
template <typename T>
Tile<T, 2> silu_gate(const Tile<T, 2>& x, DType result) {
  return bytes_of(result) <= 2 ? sigmoid(x) : 1 / (1 + exp(-x));
}

template <typename T>
Tile<T, 2> normal_distribution(const Tile<T, 2>& x) {
  return erf(x * (std::numbers::sqrt2 / 2)) * 0.5 + 0.5;
}

// GELU's approximation is x (1 + tanh(u)) / 2, which equals x sigmoid(2u). These are the terms of 2u.
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

template <typename T>
Tile<T, 2> activated(const Tile<T, 2>& x, Activation activation, DType result) {
  switch (activation) {
    case Activation::Relu: return maximum(x, 0, {.propagate_nan = true});
    case Activation::Gelu: return x * normal_distribution(x);
    case Activation::GeluTanh: return x * sigmoid(x * (x * x * kGeluCubic + kGeluLinear));
    case Activation::Silu: return x * silu_gate(x, result);
    default: return x;
  }
}

/// The gradient of `x`, from that of `activated(x)`.
template <typename T>
Tile<T, 2> through_activation(const Tile<T, 2>& grad, const Tile<T, 2>& x, Activation activation,
                              DType result) {
  const auto through_gate = [&](const Tile<T, 2>& input, const Tile<T, 2>& gate, const auto& inner_slope) {
    return grad * gate * (1 + input * (1 - gate) * inner_slope);
  };
  constexpr double kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  switch (activation) {
    case Activation::Relu: return where(x <= 0, 0, grad);
    case Activation::Gelu: return grad * (normal_distribution(x) + x * kDensityAtZero * exp(x * x * -0.5));
    case Activation::GeluTanh: {
      // Beyond this the gate is exactly 0 or 1, even in f64, and a cube that overflowed would make NaN of it.
      constexpr int kSaturated = 32;
      const Tile<T, 2> y =
          minimum(maximum(x, -kSaturated, {.propagate_nan = true}), kSaturated, {.propagate_nan = true});
      return through_gate(y, sigmoid(y * (y * y * kGeluCubic + kGeluLinear)),
                          y * y * (3 * kGeluCubic) + kGeluLinear);
    }
    case Activation::Silu: return through_gate(x, silu_gate(x, result), 1);
    default: return grad;
  }
}

}  // namespace anytile::ops
