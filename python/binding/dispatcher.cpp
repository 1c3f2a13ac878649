#include "binding/dispatcher.h"

#include <nanobind/stl/string_view.h>

#include "bytecode/reader.h"
#include "ir/support.h"
#include "passes/passes.h"
#include "platform/cuda/gpu.h"

namespace anytile::python {
namespace {

nb::object front_end(const char* function) {
  nb::module_::import_("cuda.tile");  // First, because anytile.install() has that import load the adapter.
  return nb::module_::import_("anytile._cutile").attr(function);
}

bool is_sequence(nb::handle object) { return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr()); }

ir::Grid read_grid(nb::handle object) {
  const auto refuse = [&](std::string_view cure) {
    fail("the grid is {}; {}", nb::repr(object).c_str(), cure);
  };
  if (!is_sequence(object) || nb::len(object) < 1 || nb::len(object) > 3)
    refuse("pass a tuple of one to three integers, such as (blocks,)");
  ir::Grid grid{1, 1, 1};
  size_t axis = 0;
  for (const nb::handle extent : object) {
    if (!PyIndex_Check(extent.ptr()) || PyBool_Check(extent.ptr()))
      refuse("its extents must be integers, as ct.cdiv gives");
    grid[axis] = PyNumber_AsSsize_t(extent.ptr(), nullptr);  // saturates
    if (grid[axis++] >= 0) continue;
    PyErr_Clear();
    refuse("its extents must be integers of 0 or more");
  }
  const auto blocks =
      static_cast<double>(grid[0]) * static_cast<double>(grid[1]) * static_cast<double>(grid[2]);
  if (blocks > runtime::kMaxBlocks)
    refuse(fmt::format("a launch has at most {} blocks, so use larger tiles", runtime::kMaxBlocks));
  return blocks == 0 ? ir::Grid{} : grid;
}

std::optional<std::string_view> read_backend_name(nb::handle backend) {
  if (backend.is_none()) return std::nullopt;
  std::string_view name;
  if (!nb::try_cast(backend, name))
    fail("backend is {}; pass None or a name such as \"cpu\"", nb::repr(backend).c_str());
  return name;
}

}  // namespace

const runtime::CompiledKernel& Dispatcher::find_or_compile(nb::handle kernel, const Arguments& arguments,
                                                           runtime::Backend backend, int gpu) {
  std::string key = arguments.key() + static_cast<char>(backend) + static_cast<char>(gpu);
  if (const auto found = compiled_.find(key); found != compiled_.end()) return *found->second;

  const auto exported = nb::cast<nb::bytes>(front_end("export_bytecode")(kernel, arguments.describe()));
  const std::string_view file(exported.c_str(), exported.size());
  std::unique_ptr<runtime::CompiledKernel> compiled;
  {
    const nb::gil_scoped_release unlocked;
    ir::Function function = std::move(bytecode::read(file).at(0));
    if (function.body.arguments.size() != arguments.parameter_count())
      fail(
          "cuda-tile gave kernel '{}' {} parameters where anytile expects {}; install a version that anytile "
          "supports",
          name_, function.body.arguments.size(), arguments.parameter_count());
    if (arguments.has_negative_stride()) passes::forget_lower_bounds(function);
    compiled = std::make_unique<runtime::CompiledKernel>(std::move(function), backend, gpu);
  }
  // Another thread may have got there first, and be running its own.
  return *compiled_.try_emplace(std::move(key), std::move(compiled)).first->second;
}

void Dispatcher::launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values,
                        nb::handle backend_name) {
  if (!is_sequence(values))
    fail("the arguments are a {}; pass a tuple, such as (a, b, c) or (a,)", class_name(values));
  const nb::tuple tuple(values);
  if (tuple.size() != parameters_.size()) {
    std::vector<std::string_view> names;
    for (const Annotation& parameter : parameters_) names.push_back(parameter.name);
    fail("kernel '{}' takes {} arguments ({}), but was given {}", name_, names.size(), fmt::join(names, ", "),
         tuple.size());
  }
  const ir::Grid blocks = read_grid(grid);
  std::optional<void*> handle = read_stream(stream);
  const Arguments arguments(parameters_, tuple, handle);
  const runtime::Place arrays = arguments.device().value_or(runtime::Place{});
  const runtime::Backend backend = runtime::choose_backend(read_backend_name(backend_name), arrays);
  const int gpu = backend != runtime::Backend::Cuda ? 0
                  : arrays.gpu                      ? *arrays.gpu
                                                    : platform::cuda::current_device();
  if (!handle && arrays.gpu) handle = current_stream(arguments.first_array(), *arrays.gpu);

  const runtime::CompiledKernel& compiled = find_or_compile(kernel, arguments, backend, gpu);
  arguments.require_writable(compiled);
  {
    const nb::gil_scoped_release unlocked;
    compiled.launch({blocks, arguments.signature(), arguments.words(), arrays, handle.value_or(nullptr)});
  }
  arguments.write_back(compiled);
}

void launch(nb::handle stream, nb::handle grid, nb::handle kernel, nb::handle values, nb::handle backend) {
  if (runtime::requested_backend(read_backend_name(backend)) == "nvidia") {
    front_end("launch_with_nvidia")(stream, grid, kernel, values);
    return;
  }
  static const nb::handle attribute = PyUnicode_InternFromString("_anytile_dispatcher");
  nb::object dispatcher = nb::getattr(kernel, attribute, nb::none());
  if (!nb::isinstance<Dispatcher>(dispatcher)) {
    dispatcher = front_end("make_dispatcher")(kernel);
    nb::setattr(kernel, attribute, dispatcher);
  }
  nb::cast<Dispatcher&>(dispatcher).launch(stream, grid, kernel, values, backend);
}

}  // namespace anytile::python
