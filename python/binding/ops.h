#pragma once

#include <nanobind/nanobind.h>

namespace anytile::python {

/// What anytile.ops calls.
void bind_ops(nanobind::module_& module);

}  // namespace anytile::python
