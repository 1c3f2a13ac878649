// Reading NumPy, PyTorch, CuPy and other DLPack arrays without copying them.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <optional>

#include "anytile/detail/arguments.h"
#include "ir/type.h"
#include "runtime/device.h"

namespace anytile::python {

namespace nb = nanobind;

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
  bool is_read_only = false;
  /// NumPy allows addresses and strides that are not multiples of the element's size.
  bool is_element_aligned = true;
  nb::object keep_alive;
};

/// Nothing if `object` is not an array. Throws `Error` for an array that no kernel can take.
std::optional<Array> read_array(nb::handle object, std::optional<void*> stream);

/// From now on, arrays on DLPack's extension device are host memory, as those of the stand-in for a GPU are.
void read_extension_device_as_host();

/// It points into `array`.
detail::Argument erase(const Array& array);

/// The stream on which the library that owns this GPU array is queueing its work.
void* current_stream(nb::handle array, platform::Gpu gpu);

/// The handle of an anytile, PyTorch, CuPy or cuda.core stream, or of an integer. Nothing for None.
std::optional<void*> read_stream(nb::handle stream);

std::string class_name(nb::handle object);

}  // namespace anytile::python
