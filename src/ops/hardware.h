#pragma once

#include "anytile/ops.h"

namespace anytile::ops {

/// What the choice of tiles depends on.
struct Hardware {
  enum class Kind : uint8_t { Interpreter, Cpu, Gpu, Hopper };

  Kind kind;
  bool is_emulated = false;  ///< By OpenCL, where large tiles take long to compile.

  bool is_gpu() const { return kind >= Kind::Gpu; }
};

Hardware hardware_of(Device device);
/// How many multiprocessors or threads the stream's kernels run on.
int64_t processors_of(const On& stream);

}  // namespace anytile::ops
