// The arguments of a launch, with their C++ types erased.
#pragma once

#include <optional>

#include "anytile/buffer.h"

namespace anytile::detail {

/// One argument. It points into the host object that it describes.
struct Argument {
  enum class Kind : uint8_t { Array, List, Number, Bytes };

  Kind kind = Kind::Bytes;
  DType type = DType::Other;
  size_t element_bytes = 0;
  const void* data = nullptr;
  Number number = {};

  size_t rank = 0;
  const int64_t* extents = nullptr;
  const int64_t* strides = nullptr;
  std::optional<int64_t> length = {};  ///< Of a list, or of a container, which has no extents and strides.
  Device device = Device::cpu();
  bool is_read_only = false;

  Argument (*member)(const void* list, int64_t index) = nullptr;

  bool is_container() const { return length.has_value(); }
  int64_t extent(size_t axis) const { return length ? *length : extents[axis]; }
  int64_t stride(size_t axis) const { return length ? 1 : strides[axis]; }
};

using Arguments = std::span<const Argument>;

template <typename T, size_t Rank>
View<T, Rank> view_type(const View<T, Rank>&);

template <typename X>
concept ViewLike = requires(X& x) {
  view_type(x);
};
/// A container whose elements are contiguous.
template <typename X>
concept Row = !ViewLike<X> && requires(X & x) {
  std::data(x) + std::size(x);
};

/// What kind of argument a host type is.
template <typename X>
struct Host {
  static constexpr Argument::Kind kind =
      Element<std::remove_const_t<X>> || std::is_enum_v<X> ? Argument::Kind::Number : Argument::Kind::Bytes;
  static constexpr size_t rank = 0;
  using Item = X;
};

template <ViewLike X>
struct Host<X> {
  static constexpr Argument::Kind kind = Argument::Kind::Array;
  static constexpr size_t rank = X::rank;
  using Item = std::remove_pointer_t<decltype(std::declval<X&>().data())>;
};

template <Row X>
struct Host<X> {
  using Member = std::remove_pointer_t<decltype(std::data(std::declval<X&>()))>;
  static constexpr bool is_list = Host<Member>::kind == Argument::Kind::Array && !std::is_array_v<Member>;
  static constexpr Argument::Kind kind = is_list ? Argument::Kind::List : Argument::Kind::Array;
  static constexpr size_t rank = is_list ? Host<Member>::rank : 1;
  using Item = std::conditional_t<is_list, typename Host<Member>::Item, Member>;
};

template <typename X>
Argument erase(X& x) {
  using Item = typename Host<X>::Item;
  Argument argument{.kind = Host<X>::kind,
                    .type = dtype_of<std::remove_const_t<Item>>,
                    .element_bytes = sizeof(Item),
                    .data = &x,
                    .rank = Host<X>::rank,
                    .is_read_only = std::is_const_v<Item>};
  if constexpr (ViewLike<X>) {
    argument.data = x.data();
    argument.extents = x.shape().data();
    argument.strides = x.strides().data();
    argument.device = x.device();
  } else if constexpr (Row<X>) {
    argument.data = std::data(x);
    argument.length = static_cast<int64_t>(std::size(x));
    if constexpr (Host<X>::is_list)
      argument.member = [](const void* list, int64_t index) {
        return erase(static_cast<typename Host<X>::Member*>(const_cast<void*>(list))[index]);
      };
  } else if constexpr (std::is_enum_v<X>) {
    argument.number = static_cast<std::underlying_type_t<X>>(x);
  } else if constexpr (Host<X>::kind == Argument::Kind::Number) {
    argument.number = x;
  } else {
    static_assert(
        std::is_trivially_copyable_v<X>,
        "anytile: an argument is a view, a buffer, a contiguous container, a number or a plain struct");
  }
  return argument;
}

template <typename... X>
std::array<Argument, sizeof...(X)> erase_all(X&... x) {
  return {erase(x)...};
}

/// A shared pointer that is never null, because moving it copies it.
template <typename T>
class Handle {
 public:
  Handle(std::shared_ptr<T> pointer) : pointer_(std::move(pointer)) {}
  Handle(const Handle&) = default;
  Handle& operator=(const Handle&) = default;

  T* operator->() const { return pointer_.get(); }
  T& operator*() const { return *pointer_; }

 private:
  std::shared_ptr<T> pointer_;
};

}  // namespace anytile::detail
