#include "binding/arguments.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding/pytorch.h"
#include "runtime/cache/once_map.h"
#include "support/support.h"

namespace anytile::python {
namespace {

using namespace nb::literals;
using runtime::add_to_key;

bool is_number(nb::handle value) { return PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()); }

bool names_axis(const std::vector<int>& axes, size_t axis, size_t rank) {
  return contains(axes, static_cast<int>(axis)) ||
         contains(axes, static_cast<int>(axis) - static_cast<int>(rank));
}

/// A number for a constant that has no bit pattern, such as a string or a dtype. Equal ones get the same.
int64_t number_for(nb::handle constant) {
  static const nb::handle numbers = nb::dict().release();
  if (PyObject_Hash(constant.ptr()) == -1) {
    PyErr_Clear();
    fail("is a {}, which cannot be a constant; pass a number, a bool or a tuple of them",
         class_name(constant));
  }
  return nb::cast<int64_t>(
      numbers.attr("setdefault")(nb::make_tuple(constant.type(), constant), nb::len(numbers)));
}

}  // namespace

nb::object plain_number(nb::handle value) {
  return nb::isinstance(value, nb::module_::import_("numpy").attr("generic")) ? value.attr("item")()
                                                                              : nb::borrow(value);
}

Arguments::Arguments(const std::vector<Annotation>& parameters, nb::handle values, LaunchStream& stream)
    : FlatArguments(parameters.size()), stream_(&stream) {
  items_.reserve(parameters.size());
  arrays_.reserve(parameters.size());
  key_.reserve(16 * parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    parameter_ = &parameters[i];
    if (parameter_->is_left_out) continue;
    try {
      add(parameters[i], PyTuple_GetItem(values.ptr(), static_cast<Py_ssize_t>(i)));
    } catch (const Error& error) {
      fail("argument '{}' {}", parameters[i].name, error.what());
    }
  }
  finish();
}

void Arguments::add_list(const Annotation& annotation, nb::handle value) {
  const nb::tuple members = lists_.emplace_back(value);
  if (nb::len(members) == 0)
    fail("is an empty list, so the type of its arrays is unknown; pass at least one");
  append_list(members.size());
  std::optional<Array> first;
  for (const nb::handle member : members) {
    std::optional<Array> array = read_array(member, *stream_);
    if (!array)
      fail("is a list that holds a {}; a list takes only arrays, so pass a tuple", class_name(member));
    if (first && (first->dtype != array->dtype || first->rank != array->rank))
      fail("is a list of arrays that differ in type or rank; pass a tuple");
    add_array(annotation, Kind::List, *array, first ? &*first : nullptr);
    if (!first) first = std::move(array);
  }
}

void Arguments::add(const Annotation& annotation, nb::handle value) {
  if (PyTuple_Check(value.ptr())) return add_tuple(annotation, value);
  if (annotation.members) fail("is a {}, but is annotated as a tuple; pass one", class_name(value));
  if (annotation.is_constant) return add_constant(annotation, value);
  if (add_scalar(annotation, value)) return;
  if (PyList_Check(value.ptr())) return add_list(annotation, value);
  if (std::optional<Array> array = read_array(value, *stream_))
    return add_array(annotation, Kind::Array, *array);
  if (add_scalar(annotation, plain_number(value))) return;
  fail(
      "is a {}; pass an int, a float, a bool, a tuple, or a NumPy, PyTorch, CuPy, Numba or other DLPack "
      "array",
      class_name(value));
}

void Arguments::add_tuple(const Annotation& annotation, nb::handle value) {
  const auto length = static_cast<size_t>(PyTuple_Size(value.ptr()));
  if (annotation.members && !annotation.repeats && annotation.members->size() != length)
    fail("is a tuple of {}, but is annotated as a tuple of {}", length, annotation.members->size());
  if (++depth_ > kMaxTupleDepth) fail("has tuples nested more than {} deep", kMaxTupleDepth);
  items_.push_back({Kind::Tuple, value, &annotation});
  add_to_key(key_, Kind::Tuple);
  add_to_key(key_, length);
  for (size_t i = 0; i < length; ++i)
    add(annotation.members ? (*annotation.members)[annotation.repeats ? 0 : i] : annotation,
        PyTuple_GetItem(value.ptr(), static_cast<Py_ssize_t>(i)));
  --depth_;
}

void Arguments::add_constant(const Annotation& annotation, nb::handle value) {
  const nb::object constant = is_number(value) ? nb::borrow(value) : plain_number(value);
  if (!is_number(constant) && is_array(constant))
    fail("is an array, but is annotated as a constant; pass a number");
  items_.push_back({Kind::Constant, value, &annotation});
  int64_t bits = 0;
  const bool is_float = PyFloat_Check(constant.ptr());
  const bool is_integer = PyLong_CheckExact(constant.ptr()) && nb::try_cast(constant, bits);
  if (!is_integer)
    bits = is_float ? std::bit_cast<int64_t>(nb::cast<double>(constant)) : number_for(constant);
  add_to_key(key_, Kind::Constant);
  add_to_key(key_, is_integer ? 'i' : is_float ? 'f' : 'o');
  add_to_key(key_, bits);
}

bool Arguments::add_scalar(const Annotation& annotation, nb::handle value) {
  if (!is_number(value)) return false;
  std::string_view dtype;
  if (PyBool_Check(value.ptr())) {
    dtype = "bool_";
    append_word(value.ptr() == Py_True);
  } else if (PyFloat_Check(value.ptr())) {
    dtype = "float32";
    append_word(ir::encode_float(ir::Scalar::F32, PyFloat_AsDouble(value.ptr())));
  } else {
    dtype = annotation.is_64_bit ? "int64" : "int32";
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow != 0) fail("does not fit in 64 bits");
    if (!annotation.is_64_bit && number != static_cast<int32_t>(number))
      fail("is {}, which does not fit in 32 bits; annotate it as ct.ScalarInt64", number);
    append_word(number);
  }
  items_.push_back({Kind::Scalar, {}, &annotation, dtype});
  add_to_key(key_, Kind::Scalar);
  add_to_key(key_, dtype[0]);
  return true;
}

void Arguments::add_array(const Annotation& annotation, Kind kind, Array& array, const Array* first) {
  HeldArray& held = arrays_.emplace_back(HeldArray{array.object, {}, {}, array.is_read_only});
  if (!array.is_element_aligned) {
    held.aligned_copy = held.object.attr("copy")();
    array = *read_array(held.aligned_copy, *stream_);
  }
  held.keep_alive = std::move(array.keep_alive);
  if (!is_all_on(array.device))
    fail("is on {}, but '{}' is on {}; move all arrays to one device", to_string(array.device),
         signature().arrays[0].name, to_string(place()));

  // A list is described by its first array, so that its length does not matter.
  if (!first) {
    items_.push_back({kind, held.object, &annotation, array.dtype->name, signature().arrays.size()});
    add_to_key(key_, kind);
    add_to_key(key_, array.dtype->scalar);
    add_to_key(key_, array.dtype->dlpack_code);
    add_to_key(key_, static_cast<char>(array.rank));
  }
  for (const bool is_stride : {false, true})
    for (size_t axis = 0; axis < array.rank; ++axis) {
      const int64_t number = (is_stride ? array.strides : array.extents)[axis];
      if (!annotation.is_64_bit && std::abs(number) > INT32_MAX)
        fail("has {} {} along axis {}, which does not fit in 32 bits; annotate it as ct.IndexedWithInt64",
             is_stride ? "stride" : "extent", number, axis);
      if (!names_axis(is_stride ? annotation.static_strides : annotation.static_extents, axis, array.rank))
        continue;
      if (!first)
        add_to_key(key_, number);
      else if ((is_stride ? first->strides : first->extents)[axis] != number)
        fail("is a list of arrays that differ along axis {}, which is annotated as static", axis);
    }
  const ArrayArgument argument{parameter_->name,
                               array.dtype->scalar,
                               array.address,
                               {array.extents.data(), array.rank},
                               {array.strides.data(), array.rank},
                               array.device};
  if (annotation.is_pointer) return append_pointer(argument);
  append_array(argument);
}

bool Arguments::is_fixed(const Item& array, size_t axis, bool is_stride) const {
  const std::vector<int>& annotated =
      is_stride ? array.annotation->static_strides : array.annotation->static_extents;
  if (is_stride && annotated.empty()) return (traits()[array.array].unit_strides >> axis & 1) != 0;
  return names_axis(annotated, axis, signature().arrays[array.array].rank);
}

std::vector<size_t> Arguments::fixed_words() const {
  std::vector<size_t> fixed;
  for (const Item& item : items_) {
    if (item.kind != Kind::Array || item.annotation->is_pointer) continue;
    const ir::ArrayParameter& array = signature().arrays[item.array];
    for (size_t i = 0; i < 2 * array.rank; ++i)
      if (is_fixed(item, i % array.rank, i >= array.rank)) fixed.push_back(array.pointer + 1 + i);
  }
  return fixed;
}

std::vector<size_t> Arguments::unsigned_parameters() const {
  std::vector<size_t> parameters;
  for (const Item& item : items_)
    if (item.dtype.starts_with("uint")) parameters.push_back(signature().arrays[item.array].origin());
  return parameters;
}

nb::object Arguments::describe(size_t& item) const {
  const Item& next = items_[item++];
  if (next.kind == Kind::Scalar) return nb::make_tuple("scalar", next.dtype);
  if (next.kind == Kind::Constant) return nb::make_tuple("constant", plain_number(next.value));
  if (next.kind == Kind::Tuple) {
    nb::list members;
    for (size_t n = nb::len(next.value); n > 0; --n) members.append(describe(item));
    return nb::make_tuple("tuple", members);
  }

  const runtime::ArrayTraits& traits = this->traits()[next.array];
  const ir::ArrayLayout layout(signature().arrays[next.array], words());
  const Annotation& annotation = *next.annotation;
  const int vector = runtime::ArrayTraits::kVectorBytes / layout.element_bytes();
  nb::list known_extents, known_strides, extent_divisors, stride_divisors, groups;
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    known_extents.append(is_fixed(next, axis, false) ? nb::cast(layout.extent(axis)) : nb::none());
    known_strides.append(is_fixed(next, axis, true) ? nb::cast(layout.stride(axis)) : nb::none());
    extent_divisors.append(traits.vector_extents >> axis & 1 ? vector : 1);
    stride_divisors.append(traits.vector_strides >> axis & 1 ? vector : 1);
  }
  if (traits.overlaps_another) groups.append(std::to_string(traits.overlap_group));
  const nb::handle make_dict(reinterpret_cast<PyObject*>(&PyDict_Type));
  return nb::make_tuple(
      next.kind == Kind::List ? "list" : "array",
      make_dict("dtype"_a = next.dtype, "ndim"_a = layout.rank(),
                "index_dtype"_a = annotation.is_64_bit ? "int64" : "int32",
                "shape_constant"_a = known_extents, "stride_constant"_a = known_strides,
                "shape_divisible_by"_a = extent_divisors, "stride_divisible_by"_a = stride_divisors,
                "base_addr_divisible_by"_a = traits.is_aligned ? runtime::ArrayTraits::kVectorBytes : 1,
                "alias_groups"_a = groups, "may_alias_internally"_a = traits.overlaps_itself));
}

nb::list Arguments::describe() const {
  nb::list parameters;
  for (size_t item = 0; item < items_.size();) parameters.append(describe(item));
  return parameters;
}

void Arguments::prepare_writes(const analysis::MemoryEffects& effects) const {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (!effects.writes(signature().arrays[i].origin())) continue;
    if (arrays_[i].is_read_only)
      fail("argument '{}' is read-only, but the kernel stores to it; pass a writable array",
           signature().arrays[i].name);
    // Triton's launches leave a tensor's version alone, and its libraries overwrite saved tensors in reliance
    // on that.
    (signature().arrays[i].shape ? require_declared_write : announce_write)(arrays_[i].object);
  }
}

void Arguments::write_back(const analysis::MemoryEffects& effects) const {
  for (size_t i = 0; i < arrays_.size(); ++i)
    if (arrays_[i].aligned_copy.is_valid() && effects.writes(signature().arrays[i].origin()))
      arrays_[i].object[nb::ellipsis()] = arrays_[i].aligned_copy;
}

}  // namespace anytile::python
