#pragma once

#include <cstdint>

/// Marks what the shared library exports.
#define ANYTILE_API __attribute__((visibility("default")))

namespace anytile {

/// How many tiles of `divisor` elements cover `n` of them.
constexpr int64_t ceil_div(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }

}  // namespace anytile
