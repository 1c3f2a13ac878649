#pragma once

#include <nanobind/nanobind.h>

namespace anytile::python {

/// anytile.Communicator
void bind_collectives(nanobind::module_& module);

}  // namespace anytile::python
