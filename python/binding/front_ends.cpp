#include "binding/front_ends.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "analysis/dataflow.h"
#include "frontend/bytecode/reader.h"
#include "frontend/triton/reader.h"
#include "runtime/launch/specialise.h"
#include "support/support.h"
#include "transform/front_end.h"
#include "transform/passes.h"

namespace anytile::python {
namespace {

ir::Function export_from_cutile(nb::handle kernel, const Arguments& arguments) {
  const auto exported = nb::cast<nb::bytes>(
      adapter_function(Language::CuTile, "export_bytecode")(kernel, arguments.describe()));
  ir::Function function = std::move(bytecode::read({exported.c_str(), exported.size()}).at(0));
  if (arguments.has_negative_stride()) transform::forget_lower_bounds(function);
  return function;
}

ir::Function export_from_triton(nb::handle kernel, const Arguments& arguments) {
  const auto [ttir, ones, unit_strides, fuses] =
      nb::cast<std::tuple<std::string, std::vector<size_t>, std::vector<size_t>, bool>>(
          adapter_function(Language::Triton, "export_ttir")(kernel, arguments.describe()));
  ir::Function function = std::move(triton::read(ttir).at(0));
  // Triton drops an integer that is 1. It stays here, so that a stored kernel's parameters do not depend on
  // their values.
  std::vector<ir::Value>& parameters = function.body.arguments;
  for (const size_t one : ones)
    parameters.insert(parameters.begin() + static_cast<int64_t>(std::min(one, parameters.size())),
                      function.new_value(ir::Type::tile(ir::Scalar::I32)));
  const bool has_raw_addresses = analysis::has_raw_addresses(function);
  // The arrays that it finds by their addresses come last.
  for (const ir::ArrayParameter& array : arguments.signature().arrays)
    if (array.pointer == parameters.size())
      parameters.push_back(function.new_value(ir::Type::tile(ir::Element{array.scalar, true})));
  if (parameters.size() != arguments.parameter_count()) return function;  // The caller reports the mismatch.
  if (has_raw_addresses)
    triton::order_all_accesses(function);
  else
    runtime::order_accesses(function, arguments.signature(), arguments.traits());
  if (fuses) transform::fuse_multiply_add(function);
  transform::hoist_invariants(function);
  for (const std::vector<size_t>& places : {ones, unit_strides})
    for (const size_t place : places) runtime::state_value(function, place, 1);
  return function;
}

}  // namespace

Language language_of(nb::handle kernel) {
  // Triton's kernels have these, and so have its tuners. This asks without importing Triton.
  return nb::hasattr(kernel, "run") && nb::hasattr(kernel, "arg_names") ? Language::Triton : Language::CuTile;
}

nb::object adapter_function(Language language, const char* name) {
  // The package comes first, because anytile.install() has its import load the adapter.
  nb::module_::import_(language == Language::Triton ? "triton" : "cuda.tile");
  return nb::module_::import_(language == Language::Triton ? "anytile._triton" : "anytile._cutile")
      .attr(name);
}

std::string_view own_backend(Language language) { return language == Language::Triton ? "triton" : "nvidia"; }

ir::Function export_function(Language language, nb::handle kernel, const Arguments& arguments) {
  ir::Function function =
      (language == Language::Triton ? export_from_triton : export_from_cutile)(kernel, arguments);
  if (function.body.arguments.size() != arguments.parameter_count())
    fail(
        "{} gave kernel '{}' {} parameters where anytile expects {}; install a version that anytile supports",
        language == Language::Triton ? "Triton" : "cuda-tile", function.name, function.body.arguments.size(),
        arguments.parameter_count());
  return function;
}

nb::tuple bind_for_triton(nb::handle kernel, nb::handle values) {
  static nb::handle bound;  // Importing releases the GIL, so a static's guard could deadlock.
  if (!bound) bound = adapter_function(Language::Triton, "Bound").release();
  if (values.type().is(bound)) return nb::borrow<nb::tuple>(values);
  return nb::borrow<nb::tuple>(adapter_function(Language::Triton, "bind")(kernel, values));
}

}  // namespace anytile::python
