// `anytile explain`. docs/explain.md is the manual.
#pragma once

#include "explain/sheet.h"
#include "runtime/tune/tuning.h"

namespace anytile::explain {

/// Explains a kernel without arguments, for a target that `anytile compile` takes.
Sheet explain_kernel(const ir::Function& function, const std::string& target);

struct Request {
  std::string target;  ///< If empty, that of `device`.
  runtime::Destination device;
  bool runs = false;  ///< On `device`, whose target it must then be.
  Choices choices = {};
};

/// Explains a kernel with its grid and arguments. If it is run, the arrays end as one launch leaves them.
Sheet explain_launch(const runtime::Candidate& launch, const Request& request);

}  // namespace anytile::explain
