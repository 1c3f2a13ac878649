#pragma once

#include <nanobind/nanobind.h>

namespace anytile::python {

/// anytile.Stream
void bind_streams(nanobind::module_& module);

}  // namespace anytile::python
