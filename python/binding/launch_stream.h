// The stream of a launch, among arrays whose libraries each have a current stream of their own.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <vector>

#include "platform/gpu/gpu.h"

namespace anytile::python {

namespace nb = nanobind;

/// What DLPack and the CUDA array interface call CUDA's default stream.
constexpr intptr_t kLegacyStream = 1;

/// The handle of an anytile, PyTorch, CuPy, Numba or cuda.core stream, or of an integer. Nothing for None.
std::optional<void*> read_stream(nb::handle stream);

/// The stream that was given, or else the current one of the first array whose library has one.
class LaunchStream {
 public:
  /// `values` hold the arrays, in tuples and lists too, and must outlive this.
  LaunchStream(nb::handle given, std::span<const nb::handle> values)
      : given_(read_stream(given)), values_(values) {}
  LaunchStream(const LaunchStream&) = delete;
  LaunchStream& operator=(const LaunchStream&) = delete;
  /// Makes the streams that the launch waited for wait for it in turn.
  ~LaunchStream();

  std::optional<void*> given() const { return given_; }
  /// For arrays on `gpu`.
  void* on(platform::Gpu gpu);

  /// Orders the launch after the current stream of this array's library. A stream that was given is the
  /// caller's to order.
  void follow_library_of(nb::handle array, platform::Gpu gpu);
  /// Orders the launch after the work that `producer` has been given.
  void follow(void* producer, platform::Gpu gpu);

  /// With no GPU every array is in host memory. This throws if some are on the stand-in for one and some are
  /// not, as a real one would refuse them.
  void require_one_device(bool is_on_stand_in);

 private:
  std::optional<void*> given_, chosen_ = given_;
  std::span<const nb::handle> values_;
  std::optional<bool> is_on_stand_in_;
  nb::handle last_type_;  ///< Its library has been followed.
  std::vector<std::pair<void*, platform::Gpu>> followed_;
};

}  // namespace anytile::python
