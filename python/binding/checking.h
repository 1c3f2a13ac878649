#pragma once

#include <nanobind/nanobind.h>

namespace anytile::python {

/// What `anytile._check` and the pytest plugin are built on.
void bind_checking(nanobind::module_& module);

}  // namespace anytile::python
