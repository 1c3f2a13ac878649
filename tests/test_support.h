#pragma once

#include <gtest/gtest.h>

#include "ir/text.h"
#include "support/support.h"

namespace anytile {

inline ir::Function parse_one(std::string_view text) { return std::move(ir::parse(text).at(0)); }

/// A kernel with the given parameters and operations, which then returns.
inline ir::Function kernel_of(std::string_view parameters, std::string_view body) {
  return parse_one(fmt::format("kernel \"k\" ({}) {{\n{}\nreturn\n}}", parameters, body));
}

template <typename Action>
testing::AssertionResult fails_with(std::string_view wanted, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(wanted) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "wanted '" << wanted << "' in: " << error.what();
  }
  return testing::AssertionFailure() << "no error; wanted '" << wanted << "'";
}

}  // namespace anytile
