#pragma once

#include "anytile/array.h"
#include "anytile/bundle.h"

namespace anytile {
namespace runtime {
class RecordedKernel;
}  // namespace runtime

namespace detail {

struct Parameter {
  enum class Kind : uint8_t { Array, List, Scalar, Constant };

  Kind kind;
  DType type;
  size_t rank = 0;
  DType index = DType::Int32;
};

template <typename X>
constexpr bool is_whole_number = std::integral<X> || std::is_enum_v<X>;

/// How a C++ type is a parameter: what it is, what a launch may give for it, and how the lambda receives it.
template <typename P>
struct ParameterOf {
  static_assert(is_whole_number<P>,
                "anytile: a kernel's parameter is an Array, a List, a Scalar<T>, or an integer, bool or enum "
                "that is compiled in");
  static constexpr Parameter description{Parameter::Kind::Constant,
                                         std::is_enum_v<P> ? DType::Int64 : dtype_of<P>};

  template <typename X>
  static constexpr void check() {
    static_assert(is_whole_number<std::remove_const_t<X>>,
                  "anytile: this argument must be an integer, bool or enum");
  }
  static P make(size_t number, Arguments arguments) {
    return static_cast<P>(arguments[number].number.integer);
  }
};

template <typename T>
struct ParameterOf<Scalar<T>> {
  static constexpr Parameter description{Parameter::Kind::Scalar, dtype_of<T>};

  template <typename X>
  static constexpr void check() {
    static_assert(Host<X>::kind == Argument::Kind::Number, "anytile: this argument must be a number");
    static_assert(is_float(dtype_of<T>) || is_whole_number<std::remove_const_t<X>>,
                  "anytile: this argument must be an integer");
  }
  static Scalar<T> make(size_t number, Arguments /*arguments*/) { return Scalar<T>(parameter(number)[0]); }
};

template <typename T, size_t Rank, typename I>
struct ParameterOf<Array<T, Rank, I>> {
  static constexpr Parameter description{Parameter::Kind::Array, dtype_of<std::remove_const_t<T>>, Rank,
                                         dtype_of<I>};

  template <typename X, Argument::Kind Kind = Argument::Kind::Array>
  static constexpr void check() {
    static_assert(Host<X>::kind == Kind,
                  "anytile: an Array takes a View, a Buffer or a contiguous container, and a List a "
                  "container of those");
    static_assert(dtype_of<std::remove_const_t<typename Host<X>::Item>> == description.type,
                  "anytile: this array's element type is not the one that the kernel takes");
    static_assert(Host<X>::rank == Rank, "anytile: this array's rank is not the one that the kernel takes");
  }
  static Array<T, Rank, I> make(size_t number, Arguments /*arguments*/) {
    return Array<T, Rank, I>(parameter(number));
  }
};

template <typename A>
struct ParameterOf<List<A>> {
  static constexpr Parameter member = ParameterOf<A>::description;
  static constexpr Parameter description{Parameter::Kind::List, member.type, member.rank, member.index};

  template <typename X>
  static constexpr void check() {
    ParameterOf<A>::template check<X, Argument::Kind::List>();
  }
  static List<A> make(size_t number, Arguments /*arguments*/) { return List<A>(number); }
};

/// A kernel, whatever its parameters.
class ANYTILE_API ErasedKernel {
 public:
  /// `body` records the kernel for the constants among its arguments.
  ErasedKernel(std::string name, std::vector<Parameter> parameters, std::function<void(Arguments)> body);

  ErasedKernel with_hints(const Hints& hints) const;
  void prepare(Device device, Arguments arguments) const;
  Bundle specialise(Arguments arguments) const;
  const runtime::RecordedKernel& operator*() const { return *kernel_; }

 private:
  explicit ErasedKernel(std::shared_ptr<const runtime::RecordedKernel> kernel) : kernel_(std::move(kernel)) {}

  Handle<const runtime::RecordedKernel> kernel_;
};

}  // namespace detail

/// A tile kernel. It is compiled for each device, set of constants, and alignment and overlap of arrays that
/// it meets. Copies share that code, and any thread may launch it.
template <typename... P>
class Kernel {
 public:
  Kernel(std::string name, std::function<void(P...)> body)
      : erased_(std::move(name), {detail::ParameterOf<P>::description...},
                [body = std::move(body)](detail::Arguments arguments) {
                  [&]<size_t... I>(std::index_sequence<I...>) {
                    body(detail::ParameterOf<P>::make(I, arguments)...);
                  }
                  (std::index_sequence_for<P...>());
                }) {}

  /// Another kernel, which adds these hints to this one's.
  [[nodiscard]] Kernel with_hints(const Hints& hints) const { return Kernel(erased_.with_hints(hints)); }

  /// Compiles what a launch with such arguments needs.
  template <typename... X>
  void prepare(Device device, X&&... arguments) const {
    erased_.prepare(device, erase(arguments...));
  }

  /// The kernel as Tile IR, for these constants and for arrays like these, which may be small and on the
  /// host.
  template <typename... X>
  [[nodiscard]] Bundle specialise(X&&... arguments) const {
    return erased_.specialise(erase(arguments...));
  }

 private:
  friend class Explanation;
  friend class Stream;
  friend class Tuner;

  explicit Kernel(const detail::ErasedKernel& erased) : erased_(erased) {}

  template <typename... X>
  static auto erase(X&... arguments) {
    static_assert(sizeof...(X) == sizeof...(P),
                  "anytile: give one argument for each parameter of the kernel");
    if constexpr (sizeof...(X) == sizeof...(P)) (detail::ParameterOf<P>::template check<X>(), ...);
    return detail::erase_all(arguments...);
  }

  detail::ErasedKernel erased_;
};

namespace detail {

template <typename Result, typename... P>
Kernel<std::remove_cvref_t<P>...> make_kernel(std::string name, std::function<Result(P...)> body) {
  static_assert(std::is_void_v<Result>, "anytile: a kernel returns nothing; store its results in an array");
  return {std::move(name), std::move(body)};
}

}  // namespace detail

/// Makes a kernel of a lambda or function. It runs now, once, to record the kernel. If it has parameters that
/// are compiled in, it is kept instead, and runs once for each set of their values.
template <typename Body>
auto kernel(std::string name, Body body) {
  return detail::make_kernel(std::move(name), std::function(std::move(body)));
}

template <typename Body>
auto kernel(Body body) {
  return kernel("kernel", std::move(body));
}

}  // namespace anytile
