// How the parameters of the library's kernels get their arguments.
#pragma once

#include "ops/typeless.h"
#include "runtime/cache/once_map.h"

namespace anytile::ops {

/// The arguments of one launch.
class Arguments {
 public:
  explicit Arguments(uintptr_t kernel);

  void add_array(const Tensor& array);
  void add_scalar(DType type, const detail::Number& number);
  template <typename T>
  void add_constant(const T& value) {
    runtime::add_to_key(key_, value);
  }

  /// Equal for launches that can share a recording.
  const std::string& key() const { return key_; }
  detail::Arguments erased() const { return erased_; }
  std::vector<detail::Parameter> parameters() const;

 private:
  static constexpr size_t kMost = 24;

  std::string key_;
  std::vector<detail::Argument> erased_;
  std::array<std::array<int64_t, Tensor::kMaxRank>, kMost> strides_;
};

/// A number, enum or plain struct is compiled in.
template <typename P>
struct Parameter {
  using Given = P;
  static void pass(Arguments& arguments, const P& value) { arguments.add_constant(value); }
  static P receive(size_t& /*next*/, const P& value) { return value; }
};

template <typename T>
struct Parameter<Scalar<T>> {
  using Given = detail::Number;
  static void pass(Arguments& arguments, const Given& number) {
    arguments.add_scalar(detail::dtype_of<T>, number);
  }
  static Scalar<T> receive(size_t& next, const Given& /*number*/) {
    return Scalar<T>(detail::parameter(next++)[0]);
  }
};

template <typename A>
struct ArrayParameter {
  using Given = Tensor;
  static void pass(Arguments& arguments, const Tensor& array) { arguments.add_array(array); }
  static A receive(size_t& next, const Tensor& /*array*/) { return A(detail::parameter(next++)); }
};

template <typename T, size_t Rank>
struct Parameter<ArrayAs<T, Rank>> : ArrayParameter<ArrayAs<T, Rank>> {};

template <typename T, size_t Rank>
struct Parameter<Array<T, Rank>> : ArrayParameter<Array<T, Rank>> {};

/// An optional array. Whether it is present is compiled in.
template <typename A>
struct Parameter<std::optional<A>> : ArrayParameter<A> {
  static std::optional<A> receive(size_t& next, const Tensor& array) {
    return array ? std::optional(Parameter<A>::receive(next, array)) : std::nullopt;
  }
};

}  // namespace anytile::ops
