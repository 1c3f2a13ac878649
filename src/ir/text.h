// The IR as text. docs/ir.md gives the grammar.
#pragma once

#include <string>
#include <string_view>

#include "ir/function.h"

namespace anytile::ir {

struct PrintOptions {
  bool locations = true;
};

/// Values are numbered in the order in which they appear, so equal kernels print alike.
std::string print(const Function& function, PrintOptions options = {});

/// Parses and verifies every kernel of `text`.
std::vector<Function> parse(std::string_view text);
/// For a GPU's IRs, which have their own verifier.
std::vector<Function> parse_unverified(std::string_view text);

}  // namespace anytile::ir
