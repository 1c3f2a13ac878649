// What the examples share: inputs, checks and the report of a failure.
#pragma once

#include <anytile/anytile.h>

#include <cmath>
#include <iostream>
#include <random>

namespace example {

/// Small whole numbers, whose sums and products are exact in any order.
inline std::vector<float> random_numbers(int64_t count) {
  static std::minstd_rand random;
  std::vector<float> numbers(count);
  for (float& number : numbers) number = static_cast<float>(random() % 9) - 4;
  return numbers;
}

/// Throws unless element i is `expected(i)`, to within a relative tolerance.
template <typename Elements, typename Expected>
void verify(const std::string& name, const Elements& elements, const Expected& expected,
            double tolerance = 0) {
  for (size_t i = 0; i < std::size(elements); ++i)
    if (const double wanted = expected(i); !(std::abs(elements[i] - wanted) <= tolerance * std::abs(wanted)))
      throw std::runtime_error(name + " is wrong at element " + std::to_string(i));
  std::cout << name << " is correct\n";
}

inline int report(const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace example
