#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <iostream>

#include "anytile/error.h"
#include "binding/dispatcher.h"
#include "cli/command_line.h"
#include "platform/cuda/gpu.h"

namespace nb = nanobind;
using namespace anytile;
using namespace nb::literals;
using python::Annotation;

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // Kernels are globals, which may outlive this module.
  module.attr("__version__") = ANYTILE_VERSION;

  const nb::exception<Error> error(module, "Error");
  const nb::exception<CheckError> check_error(module, "CheckError", error);
  error.attr("__doc__") = "Every failure that anytile reports.";
  check_error.attr("__doc__") =
      "A fault in a kernel, found by the check backend. The message starts with file.py:LINE.";
  for (const nb::handle type : {nb::handle(error), nb::handle(check_error)})
    type.attr("__module__") = "anytile";

  nb::class_<Annotation>(module, "Annotation")
      .def(nb::init<>())
      .def_rw("name", &Annotation::name)
      .def_rw("is_constant", &Annotation::is_constant)
      .def_rw("is_64_bit", &Annotation::is_64_bit)
      .def_rw("static_extents", &Annotation::static_extents)
      .def_rw("static_strides", &Annotation::static_strides)
      .def_rw("members", &Annotation::members)
      .def_rw("repeats", &Annotation::repeats);
  nb::class_<python::Dispatcher>(module, "Dispatcher").def(nb::init<std::string, std::vector<Annotation>>());

  module.def(
      "launch", &python::launch, "stream"_a.none(), "grid"_a.none(), "kernel"_a.none(), "args"_a.none(),
      nb::kw_only(), "backend"_a = nb::none(),
      R"(Run a cuTile kernel on a grid of blocks. The first four arguments are those of cuda.tile.launch.

stream may be None, for the current stream of the arrays' library. backend is "check", "cpu", "cuda",
"opencl" or "nvidia"; by default it is ANYTILE_BACKEND, or else wherever the arrays are.)");
  module.def(
      "synchronize", &platform::cuda::synchronize, nb::call_guard<nb::gil_scoped_release>(),
      "Wait for all work on this thread's current GPU. Without one, every launch has already finished.");
  module.def("has_gpu", &platform::cuda::has_gpu);
  module.def("find_devices", [] {
    nb::list reports;
    for (const runtime::DeviceReport& report : runtime::find_devices())
      reports.append(nb::make_tuple(name_of(report.backend), report.is_usable, report.description));
    return reports;
  });
  module.def("run_command_line", [](const std::vector<nb::bytes>& encoded) {
    std::vector<std::string> words;
    words.reserve(encoded.size());
    for (const nb::bytes& word : encoded) words.emplace_back(word.c_str(), word.size());
    return cli::run(std::move(words), std::cout, std::cerr);
  });
}
