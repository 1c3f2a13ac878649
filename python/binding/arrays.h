// Reading NumPy, PyTorch, CuPy and other arrays without copying them.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <optional>

#include "anytile/detail/arguments.h"
#include "binding/launch_stream.h"
#include "ir/type.h"
#include "runtime/launch/device.h"

namespace anytile::python {

constexpr int kMaxTupleDepth = 32;

/// An element type that kernels take, under cuTile's name for it.
struct Dtype {
  std::string_view name;
  ir::Scalar scalar;
  uint8_t dlpack_code;
};

struct Array {
  const Dtype* dtype = nullptr;
  uint64_t address = 0;
  size_t rank = 0;
  std::array<int64_t, ir::kMaxRank> extents;
  std::array<int64_t, ir::kMaxRank> strides;  ///< In elements, if `is_element_aligned`.
  runtime::Place device;
  bool is_on_stand_in = false;  ///< For a GPU. Its `device` is the host.
  bool is_read_only = false;
  /// NumPy allows addresses and strides that are not multiples of the element's size.
  bool is_element_aligned = true;
  nb::handle object;
  nb::object keep_alive;
};

/// Nothing if `object` is not an array. Throws `Error` for an array that no kernel can take.
std::optional<Array> read_array(nb::handle object, LaunchStream& stream);
/// Whether `read_array` would take it for one.
bool is_array(nb::handle object);

/// From now on, arrays on DLPack's extension device are host memory, as those of the stand-in for a GPU are.
void read_extension_device_as_host();

/// It points into `array`.
detail::Argument erase(const Array& array);

/// The stream on which the library that owns this array is queueing its work, if it has a current one.
std::optional<void*> current_stream(nb::handle array, platform::Gpu gpu);

std::string class_name(nb::handle object);

}  // namespace anytile::python
