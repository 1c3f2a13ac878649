#include "binding/checking.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding/calls.h"
#include "runtime/debug/watcher.h"

namespace nb = nanobind;

namespace anytile::python {
namespace {

using namespace nb::literals;
using Names = std::vector<std::string>;

/// Source files need not be in UTF-8.
nb::object readable(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace

void bind_checking(nb::module_& module) {
  nb::class_<CheckOptions>(module, "CheckOptions")
      .def(nb::init<Names, bool, bool, Names, Names>(), "blocks"_a, "nan"_a, "unwritten"_a, "show"_a,
           "ignore"_a);
  nb::class_<Finding>(
      module, "Finding",
      "A fault, the first time that it happened at one place in the source. It prints in full.")
      .def_ro("kind", &Finding::kind)
      .def_ro("file", &Finding::file)
      .def_ro("line", &Finding::line)
      .def_prop_ro("block", [](const Finding& finding) { return nb::tuple(nb::cast(finding.block)); })
      .def_prop_ro("element", [](const Finding& finding) { return nb::tuple(nb::cast(finding.element)); })
      .def_ro("argument", &Finding::argument)
      .def_ro("count", &Finding::count)
      .def("__repr__", [](const Finding& finding) { return readable(finding.message); });
  nb::class_<Report>(module, "Report",
                     "All the findings of a launch, and what went unchecked. It is true if there are none.")
      .def_ro("findings", &Report::findings)
      .def_ro("suppressed", &Report::suppressed)
      .def_ro("blocks", &Report::blocks)
      .def_ro("checked_blocks", &Report::checked_blocks)
      .def_ro("compared", &Report::compared)
      .def_ro("unchecked", &Report::unchecked)
      .def_prop_ro("shown", [](const Report& report) { return readable(report.shown); })
      .def("__bool__", [](const Report& report) { return report.findings.empty(); })
      .def("__repr__", [](const Report& report) { return readable(report.text()); });

  module.def(
      "check_launches",
      [](nb::handle launches, const CheckOptions& options, std::function<void()> nvidia) {
        runtime::Inquiry inquiry(options);
        inquiry.nvidia = std::move(nvidia);
        launches();
        return std::move(inquiry.report);
      },
      "launches"_a, "options"_a, "nvidia"_a.none(), nb::call_guard<ActiveCall>());
  module.def("save_launch", &save_launch, "launch"_a, "file"_a, nb::call_guard<ActiveCall>());
  module.def(
      "replay",
      [](const std::filesystem::path& file, const CheckOptions& options, std::string_view backend) {
        return replay(file, options, Device::named(backend));
      },
      "file"_a, "options"_a, "backend"_a, nb::call_guard<Unlocked>());
  module.def("asks_to_compare",
             [](const std::string& text) { return check::Settings::parse(text).compares; });
  module.def("count_checked_launches", &runtime::count_checked_launches);
  module.def("remember_source", &check::remember_source);
}

}  // namespace anytile::python
