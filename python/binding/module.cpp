// The module `_core`. stubgen writes its stub from these bindings. Where anytile checks an argument itself,
// for the sake of better errors, C++ takes any object and an `nb::sig` gives the type.
#include <nanobind/operators.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <iostream>

#include "anytile/error.h"
#include "binding/calls.h"
#include "binding/checking.h"
#include "binding/collectives.h"
#include "binding/dispatcher.h"
#include "binding/ops.h"
#include "binding/pytorch.h"
#include "binding/readable.h"
#include "binding/stand_in.h"
#include "binding/streams.h"
#include "cli/command_line.h"
#include "explain/explain.h"
#include "platform/cuda/gpu.h"
#include "runtime/debug/profile.h"
#include "runtime/tune/benchmark.h"

namespace nb = nanobind;
using namespace anytile;
using namespace nb::literals;
using python::Annotation;
using python::readable;

namespace {

using Active = nb::call_guard<python::ActiveCall>;

nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void bind_bundles(nb::module_& module) {
  nb::class_<StoredKernel>(module, "StoredKernel",
                           "One kernel of a bundle, for anytile.launch. Its constants are left out.")
      .def(
          "prepare",
          [](const StoredKernel& kernel, nb::handle values, nb::handle backend) {
            return to_string(python::prepare(kernel, values, backend));
          },
          "args"_a, nb::kw_only(), "backend"_a = nb::none(), Active(),
          nb::sig("def prepare(self, args: collections.abc.Sequence[object], *, backend: str | None = None) "
                  "-> str"),
          R"(Load what a launch with such arguments would run, and name it: "machine code for sm_90a", "PTX for compute_80" or "Tile IR".)");
  nb::class_<Bundle>(module, "Bundle",
                     "Kernels as Tile IR, each with any code that was compiled for it. `+` joins two.")
      .def_static("load", &Bundle::load, "file"_a,
                  nb::sig("def load(file: str | os.PathLike[str]) -> Bundle"),
                  "Read a bundle, or a Tile IR bytecode file.")
      .def("compile", &Bundle::compile, "targets"_a, nb::call_guard<python::Unlocked>(),
           R"(A bundle that also has code for these targets, such as "sm_90a", "compute_80" and "cpu".)")
      .def(nb::self + nb::self)  // NOLINT(misc-redundant-expression)
      .def("save", &Bundle::save, "file"_a, nb::sig("def save(self, file: str | os.PathLike[str]) -> None"))
      .def(
          "bytecode", [](const Bundle& bundle) { return as_bytes(bundle.bytecode()); },
          "The kernels as a standard .tileirbc file.")
      .def("names", &Bundle::names)
      .def("kernel", &Bundle::kernel, "name"_a = "", "The name may be left out if there is only one.");
  module.def("specialise", &python::specialise, "kernel"_a, "args"_a, Active(),
             nb::sig("def specialise(kernel: object, args: collections.abc.Sequence[object]) -> Bundle"),
             "A bundle of a cuTile kernel, for these constants and for arrays like these, which may be small "
             "and on the host.");
}

using Callable = nb::typed<nb::callable, nb::object()>;

std::vector<double> benchmark(const std::vector<Callable>& callables, int rounds, double seconds) {
  std::vector<std::function<void()>> functions;
  functions.reserve(callables.size());
  for (const Callable& callable : callables)
    functions.emplace_back([&callable] {
      callable();
      if (PyErr_CheckSignals() != 0) throw nb::python_error();  // A built-in function would not see Ctrl-C.
    });
  return runtime::benchmark(functions, rounds, seconds, [] {
    const python::Unlocked unlocked;
    runtime::synchronize();
  });
}

void bind_tuning(nb::module_& module) {
  nb::class_<Choices>(module, "Choices")
      .def(nb::init<int, int, int>(), nb::kw_only(), "warps"_a = 0, "stages"_a = 0, "cluster"_a = 0);
  module.def(
      "tune",
      [](nb::handle stream, nb::handle kernel, const python::Launches& launches, nb::handle backend,
         const std::vector<Choices>& choices, const std::string& target, nb::handle show) {
        nb::list rows;
        for (const Trial& trial :
             python::tune(stream, kernel, launches, backend, {.choices = choices, .target = target}, show)) {
          const auto [warps, stages, cluster] = trial.choices;
          rows.append(nb::make_tuple(trial.configuration, nb::make_tuple(warps, stages, cluster),
                                     trial.seconds, trial.was_stored, trial.error));
        }
        return rows;
      },
      "stream"_a.none(), "kernel"_a.none(), "launches"_a, "backend"_a.none(), "choices"_a, "target"_a,
      "show"_a, Active(),
      nb::sig("def tune(stream: object, kernel: object, launches: collections.abc.Sequence[tuple[object, "
              "object]], backend: str | None, choices: collections.abc.Sequence[Choices], target: str, show: "
              "collections.abc.Callable[[str], None]) -> list[tuple[int, tuple[int, int, int], float, bool, "
              "str]]"));
  module.def("time_launch", &python::time_launch, "stream"_a.none(), "grid"_a.none(), "kernel"_a.none(),
             "args"_a.none(), "seconds"_a, "flush_l2"_a, Active(),
             nb::sig("def time_launch(stream: object, grid: collections.abc.Sequence[int], kernel: object, "
                     "args: collections.abc.Sequence[object], seconds: float, flush_l2: bool) -> float"));
  module.def("benchmark", &benchmark, "functions"_a, "rounds"_a, "seconds"_a, Active());
}

void bind_explaining(nb::module_& module) {
  module.def(
      "explain",
      [](nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, nb::handle backend,
         const Choices& choices, const std::string& target, bool runs) {
        explain::Sheet sheet;
        python::lend_launch(stream, grid, kernel, values, backend, runs,
                            [&](const runtime::Candidate& launch, const runtime::Destination& device) {
                              sheet = explain::explain_launch(launch, {target, device, runs, choices});
                            });
        return nb::make_tuple(readable(explain::as_text(sheet)), readable(explain::as_html({&sheet, 1})));
      },
      "stream"_a.none(), "grid"_a.none(), "kernel"_a.none(), "args"_a.none(), "backend"_a.none(), "choices"_a,
      "target"_a, "run"_a, Active(),
      nb::sig("def explain(stream: object, grid: collections.abc.Sequence[int], kernel: object, args: "
              "collections.abc.Sequence[object], backend: str | None, choices: Choices, target: str, run: "
              "bool) -> tuple[str, str]"));
  module.def("start_profiling", &runtime::start_profiling);
  module.def("note_front_end", &runtime::note_front_end);
  module.def("profile_records", [] {
    std::vector<std::tuple<nb::str, nb::str, std::string, std::string, double, int64_t, int64_t, double>>
        rows;
    for (const runtime::ProfileRecord& record : runtime::profile_records())
      rows.emplace_back(readable(record.kernel), readable(record.place), record.device, record.reason,
                        record.compile_seconds, record.launches, record.untimed, record.seconds);
    return rows;
  });
}

/// As `nb::exception`, but a message may hold a path or a name that is not UTF-8.
template <typename T>
nb::object bind_error(nb::module_& module, const char* name, nb::handle base) {
  nb::object type = nb::exception<T>(module, name, base);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* own_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const T& error) {
          PyErr_Format(static_cast<PyObject*>(own_type), "%s", error.what());
        }
      },
      type.ptr());
  return type;
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // Kernels are globals, which may outlive this module.
  module.attr("__version__") = ANYTILE_VERSION;

  const nb::object error = bind_error<Error>(module, "Error", PyExc_Exception);
  const nb::object check_error = bind_error<CheckError>(module, "CheckError", error);
  error.attr("__doc__") = "Every failure that anytile reports.";
  check_error.attr("__doc__") =
      "A fault in a kernel, found by the check backend. The message starts with file.py:LINE.";
  for (const nb::handle type : {nb::handle(error), nb::handle(check_error)})
    type.attr("__module__") = "anytile";

  python::handle_interrupts_and_exit();

  nb::class_<Annotation>(module, "Annotation")
      .def(nb::init<>())
      .def_rw("name", &Annotation::name)
      .def_rw("is_constant", &Annotation::is_constant)
      .def_rw("is_64_bit", &Annotation::is_64_bit)
      .def_rw("is_pointer", &Annotation::is_pointer)
      .def_rw("is_left_out", &Annotation::is_left_out)
      .def_rw("static_extents", &Annotation::static_extents)
      .def_rw("static_strides", &Annotation::static_strides)
      .def_rw("members", &Annotation::members)
      .def_rw("repeats", &Annotation::repeats);
  nb::class_<python::Dispatcher>(module, "Dispatcher")
      .def(nb::init<std::string, nb::handle, std::vector<Annotation>>())
      .def("describe", &python::Dispatcher::describe,
           nb::sig("def describe(self, kernel: object, args: collections.abc.Sequence[object], /) -> "
                   "list[tuple[str, "
                   "typing.Any]]"));

  bind_bundles(module);
  bind_tuning(module);
  bind_explaining(module);
  python::bind_checking(module);
  python::bind_streams(module);
  python::bind_collectives(module);
  python::bind_ops(module);
  python::bind_pytorch(module);
  python::bind_stand_in(module);
  module.def(
      "launch",
      [](nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, nb::handle backend,
         int warps, int stages, int cluster) {
        python::launch(stream, grid, kernel, values, backend, {warps, stages, cluster});
      },
      "stream"_a.none(), "grid"_a.none(), "kernel"_a.none(), "args"_a.none(), nb::kw_only(),
      "backend"_a = nb::none(), "warps"_a = 0, "stages"_a = 0, "cluster"_a = 0, Active(),
      nb::sig("def launch(stream: object, grid: collections.abc.Sequence[int], kernel: object, args: "
              "collections.abc.Sequence[object], *, backend: str | None = None, warps: int = 0, stages: int "
              "= 0, cluster: int = 0) -> None"),
      R"(Run a cuTile kernel on a grid of blocks. The first four arguments are those of cuda.tile.launch.

stream may be None, for the current stream of the arrays' library. backend is "check", "cpu", "cuda",
"hip", "opencl", "nvidia" or "triton"; by default it is ANYTILE_BACKEND, or else wherever the arrays are. warps, stages
and cluster pin the compiler's choices on a GPU.)");
  module.def("synchronize", &runtime::synchronize, nb::call_guard<python::Unlocked>(),
             "Wait for all work on this thread's GPUs, or on every GPU in use if it has none.");
  module.def(
      "named_backend", [] { return runtime::requested_backend(std::nullopt).value_or(""); },
      "ANYTILE_BACKEND, in a tenth of the time that os.environ takes.");
  module.def("has_gpu", &platform::cuda::has_gpu);
  module.def("find_devices", [] {
    std::vector<std::tuple<std::string_view, bool, nb::str>> reports;
    for (const runtime::DeviceReport& report : runtime::find_devices())
      reports.emplace_back(runtime::name_of(report.backend), report.is_usable, readable(report.description));
    return reports;
  });
  module.def("run_command_line", [](const std::vector<nb::bytes>& encoded) {
    std::vector<std::string> words;
    words.reserve(encoded.size());
    for (const nb::bytes& word : encoded) words.emplace_back(word.c_str(), word.size());
    return cli::run(std::move(words), std::cout, std::cerr);
  });
}
