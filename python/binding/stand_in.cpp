#include "binding/stand_in.h"

#include "binding/arrays.h"

namespace anytile::python {
namespace {

/// PyTorch calls a device guard from destructors, where an exception aborts the process. A function written
/// in Python would raise there after Ctrl-C, or while an earlier exception is pending. This one returns
/// `value`, and moves such an exception to `thread_state.error`.
nb::object never_raising(const nb::object& value, const nb::object& thread_state) {
  return nb::cpp_function([value, thread_state] {
    if (PyErr_Occurred()) {
      const nb::python_error error;
      thread_state.attr("error") = error.value();
    }
    return value;
  });
}

}  // namespace

void bind_stand_in(nb::module_& module) {
  module.def("read_extension_device_as_host", &read_extension_device_as_host);
  module.def("never_raising", &never_raising,
             nb::sig("def never_raising(value: object, thread_state: object, /) -> "
                     "collections.abc.Callable[[], typing.Any]"));
}

}  // namespace anytile::python
