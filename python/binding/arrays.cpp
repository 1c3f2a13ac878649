#include "binding/arrays.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <span>

#include "frontend/cpp/numbers.h"
#include "platform/cuda/gpu.h"
#include "support/support.h"

namespace anytile::python {
namespace {

using ir::Scalar;
using namespace nb::literals;

constexpr std::array<Dtype, 16> kDtypes{{
    {"float32", Scalar::F32, kDLFloat},
    {"float16", Scalar::F16, kDLFloat},
    {"bfloat16", Scalar::BF16, kDLBfloat},
    {"float64", Scalar::F64, kDLFloat},
    {"int8", Scalar::I8, kDLInt},
    {"int16", Scalar::I16, kDLInt},
    {"int32", Scalar::I32, kDLInt},
    {"int64", Scalar::I64, kDLInt},
    {"uint8", Scalar::I8, kDLUInt},
    {"uint16", Scalar::I16, kDLUInt},
    {"uint32", Scalar::I32, kDLUInt},
    {"uint64", Scalar::I64, kDLUInt},
    {"bool_", Scalar::I1, kDLBool},
    {"float8_e4m3fn", Scalar::F8E4M3FN, kDLFloat8_e4m3fn},
    {"float8_e5m2", Scalar::F8E5M2, kDLFloat8_e5m2},
    {"float8_e8m0fnu", Scalar::F8E8M0FNU, kDLFloat8_e8m0fnu},
}};

/// What NumPy's `__array_struct__` capsule points to.
struct NumpyInterface {
  static constexpr int kNativeByteOrder = 0x200, kWritable = 0x400;
  int two;
  int rank;
  char kind;
  int item_bytes;
  int flags;
  const intptr_t* extents;
  const intptr_t* strides;
  void* data;
};

/// Interned once, and kept for the life of the process.
nb::handle name(const char* text) { return PyUnicode_InternFromString(text); }

[[noreturn]] void refuse_dtype(nb::handle object) {
  const nb::object dtype = nb::getattr(object, "dtype", nb::str("unknown"));
  fail(
      "has elements of type {}, which kernels cannot take; convert it to a bool, integer or float type in "
      "native byte order",
      nb::str(dtype).c_str());
}

void set_rank(Array& array, int rank) {
  array.rank = rank;
  if (array.rank > ir::kMaxRank) fail("has {} axes, and the limit is {}; reshape it", rank, ir::kMaxRank);
}

/// By NumPy's or PyTorch's name for the element type of `object`.
const Dtype& dtype_named(nb::handle object, nb::handle dtype_name) {
  const auto spelled = nb::cast<std::string>(dtype_name);
  const auto* found = std::ranges::find(kDtypes, spelled == "bool" ? "bool_" : spelled, &Dtype::name);
  if (found == kDtypes.end()) refuse_dtype(object);
  return *found;
}

/// The interface calls every type of ml_dtypes "void", so types go by name, which is slow to ask for.
const Dtype& numpy_dtype(nb::handle object, nb::handle dtype) {
  static std::vector<std::pair<nb::handle, const Dtype*>> by_class;
  for (const auto& [known_class, known] : by_class)
    if (known_class.is(dtype.type())) return *known;
  const Dtype& found = dtype_named(object, dtype.attr("name"));
  by_class.emplace_back(dtype.type().inc_ref(), &found);
  return found;
}

[[noreturn]] void refuse_mask() {
  fail(
      "is a masked array, and a kernel would not see its mask; pass its filled(value), or its data and mask "
      "apart");
}

void set_dense_strides(Array& array) {
  int64_t stride = 1;
  for (size_t axis = array.rank; axis-- > 0; stride *= array.extents[axis]) array.strides[axis] = stride;
}

Array read_numpy(nb::handle object, nb::object capsule) {
  const auto* in = static_cast<const NumpyInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (!in) throw nb::python_error();
  if (!(in->flags & NumpyInterface::kNativeByteOrder)) refuse_dtype(object);
  Array array;
  static const nb::handle dtype_attribute = name("dtype");
  array.dtype = &numpy_dtype(object, nb::getattr(object, dtype_attribute));
  array.address = reinterpret_cast<uint64_t>(in->data);
  array.is_read_only = !(in->flags & NumpyInterface::kWritable);
  array.is_element_aligned = array.address % in->item_bytes == 0;
  array.keep_alive = std::move(capsule);
  set_rank(array, in->rank);
  for (size_t axis = 0; axis < array.rank; ++axis) {
    array.extents[axis] = in->extents[axis];
    array.strides[axis] = in->strides[axis] / in->item_bytes;
    array.is_element_aligned &= in->strides[axis] % in->item_bytes == 0;
  }
  return array;
}

bool extension_device_is_host = false;

runtime::Place device_of(int type, int number) {
  if (type == kDLExtDev && extension_device_is_host) return {};
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return {};
  if (type == kDLCUDA || type == kDLCUDAManaged) return runtime::place_of(Backend::Cuda, number);
  if (type == kDLROCM) return runtime::place_of(Backend::Hip, number);
  fail(
      "is on a kind of device that anytile does not support (DLPack type {}); move it to the CPU or an "
      "NVIDIA or AMD GPU",
      type);
}

/// PyTorch exports such a view without its sign. The last type's method is remembered, which spares binding
/// it.
bool is_lazily_negated(nb::handle object) {
  static nb::handle known_type, method;
  if (!object.type().is(known_type)) {
    std::exchange(method, nb::getattr(object.type(), "is_neg", nb::none()).release()).dec_ref();
    std::exchange(known_type, object.type().inc_ref()).dec_ref();
  }
  return !method.is_none() && nb::borrow(method)(object).ptr() == Py_True;
}

Array read_tensor(nb::handle object, const DLTensor& in) {
  if (is_lazily_negated(object)) fail("is a lazily negated view; pass its resolve_neg()");
  Array array;
  array.dtype = std::ranges::find_if(kDtypes, [&](const Dtype& dtype) {
    return dtype.dlpack_code == in.dtype.code && 8 * ir::byte_size(dtype.scalar) == in.dtype.bits &&
           in.dtype.lanes == 1;
  });
  if (array.dtype == kDtypes.end()) refuse_dtype(object);
  array.address = reinterpret_cast<uint64_t>(in.data) + in.byte_offset;
  array.device = device_of(in.device.device_type, in.device.device_id);
  array.is_on_stand_in = in.device.device_type == kDLExtDev;
  set_rank(array, in.ndim);
  std::copy_n(in.shape, array.rank, array.extents.begin());
  if (!in.strides) set_dense_strides(array);
  // CuPy divides a negative stride in bytes as if it were unsigned, which loses the top bits of its sign.
  const int known_bits = 64 - exponent_of(ir::byte_size(array.dtype->scalar));
  for (size_t axis = 0; in.strides && axis < array.rank; ++axis)
    array.strides[axis] = sign_extend(in.strides[axis], known_bits);
  if (array.address % ir::byte_size(array.dtype->scalar) != 0)
    fail("does not start at a multiple of its element's size; pass a copy");
  if (!in.data && !contains(std::span(array.extents).first(array.rank), 0))
    fail("has no memory; pass a real array");
  return array;
}

/// Asking a type is slow, so the last one that has it is remembered.
const DLPackExchangeAPI* exchange_api(nb::handle object) {
  static const nb::handle attribute = name("__dlpack_c_exchange_api__");
  static nb::handle known_type;
  static const DLPackExchangeAPI* known = nullptr;
  if (object.type().is(known_type)) return known;
  const nb::object capsule = nb::getattr(object.type(), attribute, nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* api =
      static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api->header.version.major != DLPACK_MAJOR_VERSION || !api->dltensor_from_py_object_no_sync)
    return nullptr;
  std::exchange(known_type, object.type().inc_ref()).dec_ref();
  return known = api;
}

/// These export their arrays as if they could be written. They share memory between arrays, and cache values.
bool is_immutable(nb::handle object) {
  const std::string type = class_name(object);
  return type.starts_with("jax.") || type.starts_with("jaxlib.") || type.starts_with("tensorflow.");
}

/// The capsule is never marked as used, so it frees the tensor itself.
Array read_dlpack(nb::handle object, LaunchStream& stream) {
  const nb::object where = object.attr("__dlpack_device__")();
  const runtime::Place device = device_of(nb::cast<int>(nb::int_(where[0])), nb::cast<int>(where[1]));
  nb::dict options;
  if (device.gpu) {
    stream.follow_library_of(object, *device.gpu);
    void* handle = stream.on(*device.gpu);
    const intptr_t of_default = device.gpu->vendor == platform::Vendor::Nvidia ? kLegacyStream : 0;
    options["stream"] = handle ? reinterpret_cast<intptr_t>(handle) : of_default;
  }
  nb::object capsule;
  try {
    capsule = object.attr("__dlpack__")(
        "max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION), **options);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule =
        object.attr("__dlpack__")(**options);  // The protocol asks this of consumers, for older producers.
  }
  const bool is_versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0;
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), is_versioned ? "dltensor_versioned" : "dltensor");
  if (!pointer) throw nb::python_error();
  const auto* versioned = static_cast<const DLManagedTensorVersioned*>(pointer);
  Array array = read_tensor(
      object, is_versioned ? versioned->dl_tensor : static_cast<const DLManagedTensor*>(pointer)->dl_tensor);
  // Writes to a copy would be lost.
  array.is_read_only = is_versioned && (versioned->flags &
                                        (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
  array.is_read_only |= is_immutable(object);
  array.keep_alive = std::move(capsule);
  return array;
}

/// Versions 0 to 3 of `__cuda_array_interface__`.
Array read_cuda_interface(nb::handle object, LaunchStream& stream) try {
  const nb::object interface = object.attr("__cuda_array_interface__"), get = interface.attr("get");
  if (!get("mask").is_none()) refuse_mask();
  const nb::object dtype = nb::module_::import_("numpy").attr("dtype")(interface["typestr"]);
  if (!nb::cast<bool>(dtype.attr("isnative"))) refuse_dtype(object);
  Array array;
  array.dtype = &numpy_dtype(object, dtype);
  array.address = nb::cast<uint64_t>(interface["data"][0]);
  array.is_read_only = nb::cast<bool>(nb::bool_(interface["data"][1]));
  const auto extents = nb::cast<std::vector<int64_t>>(interface["shape"]);
  set_rank(array, static_cast<int>(extents.size()));
  std::ranges::copy(extents, array.extents.begin());
  set_dense_strides(array);
  const int bytes = ir::byte_size(array.dtype->scalar);
  bool is_aligned = array.address % bytes == 0;
  if (const nb::object strides = get("strides"); !strides.is_none())
    for (size_t axis = 0; axis < array.rank; ++axis) {
      const auto stride = nb::cast<int64_t>(strides[axis]);
      array.strides[axis] = stride / bytes;
      is_aligned &= stride % bytes == 0;
    }
  if (!is_aligned) fail("is not aligned to its own elements; pass a copy");
  if (std::ranges::any_of(extents, [](int64_t extent) { return extent < 0; })) fail("has a negative extent");
  if (array.address == 0 && !contains(extents, 0)) fail("has no memory; pass a real array");
  array.device =
      runtime::place_of(Backend::Cuda, array.address == 0 ? platform::cuda::current_device()
                                                          : platform::cuda::device_of_address(array.address));
  if (const std::optional<void*> producer = read_stream(get("stream")))
    stream.follow(*producer, *array.device.gpu);
  return array;
} catch (const nb::cast_error&) {
  fail("has a __cuda_array_interface__ whose data, shape or strides are not integers");
}

/// What `anytile.check` puts in the place of a tensor on PyTorch's meta device. Its layout is a tuple of the
/// element type's name, an address, the extents and the strides.
std::optional<Array> read_without_memory(nb::handle object) {
  const nb::object layout = nb::getattr(object, "_anytile_layout", nb::none());
  if (layout.is_none()) return std::nullopt;
  Array array;
  array.dtype = &dtype_named(object, layout[0]);
  array.address = nb::cast<uint64_t>(layout[1]) | ir::ArrayLayout::kNoMemory;
  set_rank(array, static_cast<int>(nb::len(nb::object(layout[2]))));
  for (size_t axis = 0; axis < array.rank; ++axis) {
    array.extents[axis] = nb::cast<int64_t>(layout[2][axis]);
    array.strides[axis] = nb::cast<int64_t>(layout[3][axis]);
  }
  return array;
}

std::optional<Array> read_by_protocol(nb::handle object, LaunchStream& stream) {
  static const nb::handle numpy_attribute = name("__array_struct__");
  // Asking the type for the exchange API is slow when it has none, so the last NumPy type is remembered.
  static nb::handle numpy_type;
  if (object.type().is(numpy_type)) return read_numpy(object, nb::getattr(object, numpy_attribute));
  if (const DLPackExchangeAPI* api = exchange_api(object)) {
    DLTensor tensor{};
    if (api->dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0) throw nb::python_error();
    Array array = read_tensor(object, tensor);
    if (array.device.gpu) stream.follow_library_of(object, *array.device.gpu);
    return array;
  }
  if (!is_array(object)) return read_without_memory(object);
  if (!nb::hasattr(object, "__dlpack__")) return read_cuda_interface(object, stream);
  if (!nb::hasattr(object.type(), numpy_attribute)) return read_dlpack(object, stream);
  if (nb::hasattr(object.type(), "mask") && nb::hasattr(object.type(), "filled")) refuse_mask();
  numpy_type = object.type().inc_ref();
  return read_numpy(object, nb::getattr(object, numpy_attribute));
}

}  // namespace

void read_extension_device_as_host() { extension_device_is_host = true; }

std::string class_name(nb::handle object) {
  const auto part = [&](const char* attribute) {
    return std::string(nb::str(nb::getattr(object.type(), attribute)).c_str());
  };
  return part("__module__") == "builtins" ? part("__name__") : part("__module__") + "." + part("__name__");
}

bool is_array(nb::handle object) {
  static const nb::handle dlpack = name("__dlpack__"), cuda_interface = name("__cuda_array_interface__");
  return nb::hasattr(object, dlpack) || nb::hasattr(object, cuda_interface);
}

std::optional<Array> read_array(nb::handle object, LaunchStream& stream) try {
  std::optional<Array> array = read_by_protocol(object, stream);
  if (!array) return array;
  array->object = object;
  if (extension_device_is_host && !(array->address & ir::ArrayLayout::kNoMemory))
    stream.require_one_device(array->is_on_stand_in);
  return array;
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  fail("cannot be read as a dense array: {}", nb::str(error.value()).c_str());
}

detail::Argument erase(const Array& array) {
  const detail::DType type = language::dtype_holding(array.dtype->scalar);
  return {.kind = detail::Argument::Kind::Array,
          .type = array.dtype->name.starts_with("uint") ? language::unsigned_like(type) : type,
          .element_bytes = static_cast<size_t>(ir::byte_size(array.dtype->scalar)),
          .data = reinterpret_cast<const void*>(array.address),
          .rank = array.rank,
          .extents = array.extents.data(),
          .strides = array.strides.data(),
          .device = runtime::device_of(array.device),
          .is_read_only = array.is_read_only};
}

std::optional<void*> current_stream(nb::handle array, platform::Gpu gpu) {
  if (const DLPackExchangeAPI* api = exchange_api(array)) {
    const DLDeviceType type = gpu.vendor == platform::Vendor::Nvidia ? kDLCUDA : kDLROCM;
    void* stream = nullptr;
    if (api->current_work_stream(type, gpu.index, &stream) != 0) throw nb::python_error();
    return stream;
  }
  if (!is_array(array)) return std::nullopt;
  const std::string type = class_name(array);
  if (type.starts_with("cupy."))
    return read_stream(nb::module_::import_("cupy.cuda").attr("get_current_stream")(gpu.index));
  if (type.starts_with("torch."))
    return read_stream(nb::module_::import_("torch.cuda").attr("current_stream")(gpu.index));
  // Numba gives each array a stream.
  if (nb::hasattr(array, "__dlpack__")) return std::nullopt;
  return read_stream(array.attr("__cuda_array_interface__").attr("get")("stream"));
}

}  // namespace anytile::python
