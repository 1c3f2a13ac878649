#include "binding/checking.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "binding/calls.h"
#include "binding/readable.h"
#include "runtime/debug/watcher.h"

namespace nb = nanobind;

namespace anytile::python {
namespace {

using namespace nb::literals;
using Names = std::vector<std::string>;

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
      .def_prop_ro("block", [](const Finding& finding) { return std::tuple_cat(finding.block); })
      .def_prop_ro("element",
                   [](const Finding& finding) {
                     return nb::typed<nb::tuple, int, nb::ellipsis>(nb::tuple(nb::cast(finding.element)));
                   })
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
      [](const std::function<void()>& launches, const CheckOptions& options, const std::string& rival,
         const std::optional<std::function<void()>>& launch_on_rival) {
        runtime::Inquiry inquiry(options);
        inquiry.rival = rival;
        inquiry.launch_on_rival = launch_on_rival.value_or(nullptr);
        launches();
        return std::move(inquiry.report);
      },
      "launches"_a, "options"_a, "rival"_a, "launch_on_rival"_a.none(), nb::call_guard<ActiveCall>());
  module.def("save_launch", &save_launch, "launch"_a, "file"_a, nb::call_guard<ActiveCall>(),
             nb::sig("def save_launch(launch: collections.abc.Callable[[], None], file: str | "
                     "os.PathLike[str]) -> None"));
  module.def(
      "replay",
      [](const std::filesystem::path& file, const CheckOptions& options, std::string_view backend) {
        return replay(file, options, Device::named(backend));
      },
      "file"_a, "options"_a, "backend"_a, nb::call_guard<Unlocked>(),
      nb::sig("def replay(file: str | os.PathLike[str], options: CheckOptions, backend: str) -> Report"));
  module.def("asks_to_compare",
             [](const std::string& text) { return check::Settings::parse(text).compares; });
  module.def("count_checked_launches", &runtime::count_checked_launches);
  module.def("remember_source", &check::remember_source);
}

}  // namespace anytile::python
