// What users are told when a kernel cannot be compiled or run.
#pragma once

#include "ir/function.h"

namespace anytile::runtime {

/// For a handler of whatever compiling `kernel` threw. A refusal passes on. A fault of anytile's own becomes
/// an `Error` that names a new file, from which `anytile compile` meets it again.
[[noreturn]] void rethrow_with_reproducer(const ir::Function& kernel, std::string_view target);

/// For a handler of whatever launching a kernel threw. A fault or a lack of memory gains its name, and
/// advice.
[[noreturn]] void rethrow_with_name(std::string_view kernel);

}  // namespace anytile::runtime
