// What users are told when a kernel cannot be compiled or run.
#pragma once

#include "ir/function.h"

namespace anytile::runtime {

/// Call this while handling an exception from compiling `kernel`. An error about the kernel is rethrown. A
/// bug in anytile becomes an `Error` that names a new file, with which `anytile compile` reproduces it.
[[noreturn]] void rethrow_with_reproducer(const ir::Function& kernel, std::string_view target,
                                          bool is_standalone = false);

/// Call this while handling an exception from a launch. It adds the kernel's name, and advice, to a fault or
/// a lack of memory.
[[noreturn]] void rethrow_with_name(std::string_view kernel);

}  // namespace anytile::runtime
