#include "binding/pytorch.h"

#include <nanobind/stl/string_view.h>

#include "binding/calls.h"
#include "ir/launch.h"
#include "support/scope_exit.h"
#include "support/support.h"

namespace anytile::python {
namespace {

/// From anytile._torch_internals. They are kept for the life of the process.
struct Internals {
  nb::handle module = nb::module_::import_("anytile._torch_internals").release();
  nb::handle tensor = get("Tensor"), parameter = get("Parameter"),
             increment_version = get("increment_version"), is_grad_enabled = get("is_grad_enabled"),
             is_autocast_enabled = get("is_autocast_enabled"), tracers = get("TRACERS"),
             has_function_mode = get("has_function_mode"),
             has_watching_function_mode = get("has_watching_function_mode"), forward_ad = get("forward_ad"),
             dual_level = get("DUAL_LEVEL"), what_would_be_lost = get("what_would_be_lost");

  nb::handle get(const char* name) const { return nb::getattr(module, name).release(); }
};

/// Null until the program has imported PyTorch.
const Internals* internals() {
  static const Internals* found = nullptr;  // Importing releases the GIL, so a static's guard could deadlock.
  static const nb::handle torch = PyUnicode_InternFromString("torch");
  if (found) return found;
  if (const nb::handle module = PyDict_GetItem(PyImport_GetModuleDict(), torch.ptr());
      module && !module.is_none())
    found = new Internals;
  return found;
}

bool is_true(nb::handle function) { return PyObject_IsTrue(function().ptr()) == 1; }

/// Whether anything but autograd's backward mode and autocast may be following this thread's tensors.
bool may_be_followed(const Internals& torch) {
  for (const nb::handle is_on : nb::borrow<nb::tuple>(torch.tracers))
    if (is_true(is_on)) return true;
  return nb::cast<int>(nb::getattr(torch.forward_ad, torch.dual_level)) >= 0 ||
         (is_true(torch.has_function_mode) && is_true(torch.has_watching_function_mode));
}

/// Who must see a call on these arguments. anytile.ops and anytile.torch._operators have the same numbers.
enum Watcher : uint8_t { kNobody, kAutocast, kDispatcher, kOnlyAutograd };

int watcher_of(const nb::tuple& arguments) {
  static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad"),
                          torch_function = PyUnicode_InternFromString("__torch_function__");
  const Internals* const torch = internals();
  if (!torch) return kNobody;
  bool has_tensor = false, needs_gradient = false;
  for (const nb::handle argument : arguments) {
    if (argument.type().is(torch->tensor) || argument.type().is(torch->parameter)) {
      has_tensor = true;
      needs_gradient = needs_gradient || nb::getattr(argument, requires_grad).ptr() == Py_True;
    } else if (PyTuple_Check(argument.ptr()) || PyList_Check(argument.ptr())) {
      // A pair of sizes.
      for (const nb::handle member : argument)
        if (!PyLong_Check(member.ptr()) && nb::hasattr(member, torch_function)) return kDispatcher;
    } else if (!argument.is_none() && nb::hasattr(argument, torch_function)) {
      return kDispatcher;
    }
  }
  if (!has_tensor) return kNobody;
  if (may_be_followed(*torch)) return kDispatcher;
  const bool casts = is_true(torch->is_autocast_enabled);
  if (needs_gradient && is_true(torch->is_grad_enabled)) return casts ? kDispatcher : kOnlyAutograd;
  return casts ? kAutocast : kNobody;
}

/// Empty for what no kernel can take.
ir::ByteRange bytes_of(nb::handle object) try {
  LaunchStream unordered(nb::int_(0), {});
  const std::optional<Array> array = read_array(object, unordered);
  if (!array) return {};
  std::vector<uint64_t> words{array->address};
  for (const auto& numbers : {array->extents, array->strides})
    words.insert(words.end(), numbers.begin(), numbers.begin() + array->rank);
  return ir::ArrayLayout(words, ir::byte_size(array->dtype->scalar)).range();
} catch (const Error&) {
  return {};
}

/// The operator that this thread is running.
struct Operator {
  std::string_view name;
  nb::dict inputs;  ///< By name, those that it may not write.
  nb::list writable;

  void require_may_write(nb::handle array) const {
    const ir::ByteRange written = bytes_of(array);
    // Two slices of one tensor may interleave, so a declared write is allowed even if it overlaps an input.
    const bool is_declared = std::any_of(writable.begin(), writable.end(), [&](nb::handle each) {
      const ir::ByteRange allowed = bytes_of(each);
      return allowed.begin <= written.begin && written.end <= allowed.end;
    });
    for (const auto [key, input] : inputs)
      if (written.size() > 0 && (input.is(array) || (!is_declared && written.overlaps(bytes_of(input)))))
        fail(
            "{0}: the kernel writes to its input '{1}', which PyTorch would not know; write to an output, or "
            "declare mutates_args=[\"{1}\"] if the operator has no backward pass",
            name, nb::str(key).c_str());
  }
};

thread_local const Operator* running_operator = nullptr;

}  // namespace

void require_declared_write(nb::handle array) {
  if (running_operator) running_operator->require_may_write(array);
}

void announce_write(nb::handle array) {
  const Internals* const torch = internals();
  if (!torch) return;
  require_declared_write(array);
  if (PyType_IsSubtype(Py_TYPE(array.ptr()), reinterpret_cast<PyTypeObject*>(torch->tensor.ptr())))
    torch->increment_version(nb::make_tuple(array));
}

void require_not_followed(std::string_view call, std::span<const nb::handle> values) {
  const Internals* const torch = internals();
  if (!torch || !may_be_followed(*torch)) return;
  for (const nb::handle value : values)
    if (const nb::object loss = torch->what_would_be_lost(value); !loss.is_none())
      fail("PyTorch cannot see {}, so {}; make it an operator with anytile.torch.custom_op", call,
           nb::str(loss).c_str());
}

void bind_pytorch(nb::module_& module) {
  module.def("watcher_of", &watcher_of, nb::sig("def watcher_of(arguments: tuple[object, ...], /) -> int"));
  module.def(
      "run_as_operator",
      [](std::string_view name, nb::dict inputs, nb::list writable, nb::handle function) {
        const Operator running{name, std::move(inputs), std::move(writable)};
        const ScopeExit leave(
            [outer = std::exchange(running_operator, &running)] { running_operator = outer; });
        function();
      },
      nb::call_guard<ActiveCall>(),
      nb::sig("def run_as_operator(name: str, inputs: dict[str, typing.Any], writable: list[typing.Any], "
              "function: collections.abc.Callable[[], object], /) -> None"));
}

}  // namespace anytile::python
