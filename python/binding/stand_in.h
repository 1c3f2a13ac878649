#pragma once

#include <nanobind/nanobind.h>

namespace anytile::python {

/// What anytile._stand_in cannot do in Python.
void bind_stand_in(nanobind::module_& module);

}  // namespace anytile::python
