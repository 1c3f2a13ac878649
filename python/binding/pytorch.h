// What PyTorch expects of code that works on its tensors behind its back.
#pragma once

#include "binding/arrays.h"

namespace anytile::python {

/// Before a launch writes to an array. It bumps a tensor's version, so that autograd notices the write. It
/// throws if the array is an input of an operator that has not declared that it mutates it.
void announce_write(nb::handle array);
/// Throws if an operator is running that does not say that it writes to this array.
void require_declared_write(nb::handle array);

/// Before a call that is no operator. It throws if PyTorch is tracing the tensors among `values`, or has
/// tangents for them.
void require_not_followed(std::string_view call, std::span<const nb::handle> values);

void bind_pytorch(nb::module_& module);

}  // namespace anytile::python
