#pragma once

#include <numeric>

#include "anytile/anytile.h"
#include "test_support.h"

namespace anytile {

using Floats = Array<float, 1>;
using Ints = Array<int, 1>;

template <typename T = int>
std::vector<T> counting(size_t count, T first = 0) {
  std::vector<T> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// Why a device cannot be tested here, or nothing.
inline std::string absence_of(Device device) try {
  device.description();
  return "";
} catch (const Error& error) {
  return error.what();
}

/// Runs a test on each device that it is instantiated for, by name.
class OnDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (const std::string reason = absence_of(device()); !reason.empty()) GTEST_SKIP() << reason;
  }

  static Device device() { return Device::named(GetParam()); }

  /// Launches a new kernel.
  template <typename Body, typename... X>
  static void run(const Grid& grid, const Body& body, X&&... arguments) {
    Stream(device()).launch(kernel(body), grid, arguments...);
  }

  /// The elements of the tile that `make` gives, from a kernel of one block.
  template <typename Make>
  static auto result_of(const Make& make) {
    using T = typename decltype(make())::value_type;
    using Stored = std::conditional_t<std::same_as<T, bool>, uint8_t, T>;
    std::vector<Stored> elements;
    const auto fill = kernel([&](const Array<Stored, 1>& out) {
      const auto row = reshape(make(), {-1});
      elements.resize(row.shape(0));
      store(out, {0}, row);
    });
    Stream(device()).launch(fill, {1}, elements);
    return elements;
  }
};

#define ANYTILE_ON_DEVICES(suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), [](const auto& test) { return test.param; })

}  // namespace anytile
