// Arrays, as the host sees them.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include "anytile/device.h"
#include "anytile/types.h"

namespace anytile {
namespace detail {

/// Returns the axis as a non-negative number.
ANYTILE_API size_t checked_axis(int axis, size_t rank);
ANYTILE_API void check_slice(int64_t start, int64_t stop, int64_t step, int64_t extent);
ANYTILE_API std::shared_ptr<void> allocate(Device device, std::span<const int64_t> shape,
                                           size_t element_bytes, bool is_pinned);

}  // namespace detail

/// An array in memory that something else owns. Only `cuda` and `hip` devices have memory of their own: the
/// others work on the host's.
template <typename T, size_t Rank>
class View {
  static_assert(std::is_trivially_copyable_v<T>, "anytile: the elements of a view are copied as bytes");

 public:
  using value_type = std::remove_const_t<T>;
  static constexpr size_t rank = Rank;

  /// Strides are in elements, and may be zero or negative. `data` is the element whose indices are all zero.
  View(T* data, const Shape<Rank>& shape, const Shape<Rank>& strides, Device device = Device::cpu())
      : data_(data), shape_(shape), strides_(strides), device_(device) {}
  /// Dense, with the last axis contiguous.
  View(T* data, const Shape<Rank>& shape, Device device = Device::cpu()) : View(data, shape, shape, device) {
    uint64_t stride = 1;
    for (size_t axis = Rank; axis-- > 0; stride *= static_cast<uint64_t>(shape[axis]))
      strides_[axis] = static_cast<int64_t>(stride);
  }
  template <typename U>
  requires std::same_as<const U, T> View(const View<U, Rank>& other)
      : View(other.data(), other.shape(), other.strides(), other.device()) {}

  T* data() const { return data_; }
  /// The device whose memory holds the array.
  Device device() const { return device_; }
  const Shape<Rank>& shape() const { return shape_; }
  const Shape<Rank>& strides() const { return strides_; }
  int64_t shape(int axis) const { return shape_[detail::checked_axis(axis, Rank)]; }
  int64_t size() const {
    int64_t count = 1;
    for (const int64_t extent : shape_) count *= extent;
    return count;
  }

  /// Every `step`th index from `start` up to `stop`, along one axis.
  View slice(int axis, int64_t start, int64_t stop, int64_t step = 1) const {
    const size_t along = detail::checked_axis(axis, Rank);
    detail::check_slice(start, stop, step, shape_[along]);
    View part = *this;
    if (start < stop && size() > 0) part.data_ += start * strides_[along];
    part.shape_[along] = ceil_div(stop - start, step);
    part.strides_[along] *= step;
    return part;
  }

  View transpose(int axis0 = -2, int axis1 = -1) const {
    const size_t a = detail::checked_axis(axis0, Rank), b = detail::checked_axis(axis1, Rank);
    View turned = *this;
    std::swap(turned.shape_[a], turned.shape_[b]);
    std::swap(turned.strides_[a], turned.strides_[b]);
    return turned;
  }

 private:
  T* data_;
  Shape<Rank> shape_, strides_;
  Device device_;
};

/// A dense array that owns its memory, which starts as zeros. Destroying one waits for its GPU's work.
template <typename T, size_t Rank>
class Buffer : public View<T, Rank> {
 public:
  Buffer(Device device, const Shape<Rank>& shape)
      : Buffer(detail::allocate(device, shape, sizeof(T), false), shape, device) {}

  /// In host memory that `device` can copy to and from while the host goes on.
  static Buffer pinned(Device device, const Shape<Rank>& shape) {
    return Buffer(detail::allocate(device, shape, sizeof(T), true), shape, Device::cpu());
  }

  /// Leaves `other` empty.
  Buffer(Buffer&& other) noexcept : Buffer(nullptr, std::array<int64_t, Rank>{}, other.device()) {
    swap(other);
  }
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }

 private:
  Buffer(std::shared_ptr<void> memory, const Shape<Rank>& shape, Device device)
      : View<T, Rank>(static_cast<T*>(memory.get()), shape, device), memory_(std::move(memory)) {}

  void swap(Buffer& other) noexcept {
    std::swap<View<T, Rank>>(*this, other);
    memory_.swap(other.memory_);
  }

  std::shared_ptr<void> memory_;
};

}  // namespace anytile
