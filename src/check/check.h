#pragma once

#include "check/comparison.h"

namespace anytile::check {

/// What is asked of `run`, and where the answer goes.
struct Task {
  const Settings& settings;
  Report& report;
  const SourceText* source = nullptr;  ///< Null to read it from the kernel's files.
  const Rival* rival = nullptr;
};

/// Interprets a launch on arrays of the host, and adds what it finds to the task's report.
void run(const ir::Function& function, const ir::Signature& signature, const ir::Grid& grid,
         ir::Arguments arguments, const Task& task);

}  // namespace anytile::check
