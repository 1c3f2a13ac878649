#pragma once

#include "anytile/choices.h"
#include "anytile/kernel.h"
#include "anytile/thread_kernel.h"

struct CUstream_st;   // NOLINT(readability-identifier-naming): what cudaStream_t and CUstream point to
struct ihipStream_t;  // NOLINT(readability-identifier-naming): and hipStream_t

namespace anytile {
namespace runtime {
struct Queue;
struct Marker;
}  // namespace runtime

/// How many tile blocks a launch has along each axis. With none, it does nothing.
struct Grid {
  detail::Extent x, y = 1, z = 1;
};

/// A point in a stream's work.
class ANYTILE_API Event {
 public:
  bool is_done() const;
  void synchronize() const;
  /// Waits for both events, which must be of one device.
  double seconds_since(const Event& start) const;

 private:
  friend class Stream;

  explicit Event(std::shared_ptr<const runtime::Marker> marker) : marker_(std::move(marker)) {}

  detail::Handle<const runtime::Marker> marker_;
};

/// How a stream shares its GPU with others.
struct StreamOptions {
  /// As in CUDA, the pending CTAs of a stream with a lower number start first. It is clamped to the GPU's
  /// range, and means nothing on other devices.
  int priority = 0;
  /// Confines its kernels to this many of an NVIDIA GPU's multiprocessors, rounded up to what the GPU can set
  /// apart. Such streams get different ones for as long as there are enough. Zero means all of them.
  int multiprocessors = 0;
};

/// Runs launches and copies in order. On a `cuda` or `hip` device they return at once, and different streams
/// overlap; their arrays must live until they are done. On the others each is done when it returns.
///
/// Copies of a stream are the same stream, and any thread may use it.
class ANYTILE_API Stream {
 public:
  explicit Stream(Device device = Device::preferred());
  Stream(Device device, const StreamOptions& options);
  /// Wraps the caller's `cudaStream_t` or `CUstream`, which must outlive this. A default stream is that of
  /// the current device.
  static Stream borrow(CUstream_st* stream);
  /// The same, for a `hipStream_t`.
  static Stream borrow_hip(ihipStream_t* stream);

  Device device() const;
  /// The `cudaStream_t`, for other libraries. Null on other devices.
  CUstream_st* cuda_stream() const;
  /// The `hipStream_t`, likewise.
  ihipStream_t* hip_stream() const;
  int priority() const;
  /// How many multiprocessors its kernels can run on, under any partition, MPS or MIG. Zero unless the device
  /// is `cuda` or `hip`.
  int multiprocessors() const;

  /// An array is a `View`, a `Buffer` or a contiguous container. All are in one place; if the device cannot
  /// reach that, they are copied there and back, and the launch waits.
  template <typename... P, typename... X>
  void launch(const Kernel<P...>& kernel, const Grid& grid, X&&... arguments) const {
    launch(Choices{}, kernel, grid, arguments...);
  }

  template <typename... P, typename... X>
  void launch(const Choices& choices, const Kernel<P...>& kernel, const Grid& grid, X&&... arguments) const {
    launch_erased(choices, kernel.erased_, grid, kernel.erase(arguments...));
  }

  template <typename... X>
  void launch(const StoredKernel& kernel, const Grid& grid, X&&... arguments) const {
    launch_erased(kernel, grid, detail::erase_all(arguments...));
  }

  /// The arrays must be in the device's own memory.
  template <typename... X>
  void launch(const ThreadKernel& kernel, const Grid& grid, const Block& block, X&&... arguments) const {
    launch_erased(kernel, grid, block, detail::erase_all(arguments...));
  }

  /// Copies between arrays of one shape that do not overlap, with any strides, on any devices. A container
  /// stands for a dense array of any shape. A copy between a GPU and the host overlaps other work only if the
  /// host's memory is pinned.
  template <typename From, typename To>
  void copy(const From& from, To&& to) const {
    using Source = detail::Host<const From>;
    using Target = detail::Host<std::remove_reference_t<To>>;
    static_assert(Source::kind == detail::Argument::Kind::Array && Target::kind == Source::kind,
                  "anytile: copy takes views, buffers and contiguous containers");
    static_assert(std::same_as<std::remove_const_t<typename Source::Item>, typename Target::Item>,
                  "anytile: copy needs arrays of one element type, and a target that is not const");
    copy_erased(detail::erase(from), detail::erase(to));
  }

  /// The elements in row-major order, once the stream's work is done.
  template <typename T, size_t Rank>
  auto read(const View<T, Rank>& array) const {
    // std::vector<bool> has no bytes to copy to.
    using Item =
        std::conditional_t<std::same_as<std::remove_const_t<T>, bool>, uint8_t, std::remove_const_t<T>>;
    std::vector<Item> elements(static_cast<size_t>(array.size() > 0 ? array.size() : 0));
    copy_erased(detail::erase(array), detail::erase(elements));
    synchronize();
    return elements;
  }

  /// Marks the work so far.
  [[nodiscard]] Event record() const;
  /// Makes later work wait for an event of any stream.
  void wait(const Event& event) const;
  /// Waits for the work so far, and throws if a GPU failed at it.
  void synchronize() const;

  /// The median seconds that a call of each function takes, with its work on this stream. Each is warmed up,
  /// and then they are interleaved for `rounds` rounds of about `seconds` each.
  std::vector<double> benchmark(const std::vector<std::function<void()>>& functions, int rounds = 7,
                                double seconds = 0.05) const;

 private:
  friend class Explanation;
  friend class Tuner;

  explicit Stream(std::shared_ptr<const runtime::Queue> queue) : queue_(std::move(queue)) {}

  void launch_erased(const Choices& choices, const detail::ErasedKernel& kernel, const Grid& grid,
                     detail::Arguments arguments) const;
  void launch_erased(const StoredKernel& kernel, const Grid& grid, detail::Arguments arguments) const;
  void launch_erased(const ThreadKernel& kernel, const Grid& grid, const Block& block,
                     detail::Arguments arguments) const;
  void copy_erased(const detail::Argument& from, const detail::Argument& to) const;

  detail::Handle<const runtime::Queue> queue_;
};

}  // namespace anytile
