#pragma once

#include "ops/hardware.h"
#include "ops/range_check.h"
#include "support/support.h"

namespace anytile::ops {

/// One call of an operation: it checks the arguments, provides scratch memory, and launches kernels.
class Call {
 public:
  struct Named {
    const char* name;
    const Tensor& tensor;
    bool is_optional = false;
  };

  /// Every error message lists the `arguments`, which must outlive this object.
  Call(const char* name, const On& stream, std::initializer_list<Named> arguments);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const Hardware& hardware() const { return hardware_; }
  int64_t processors() const { return processors_of(stream_); }
  /// The argument for a kernel's `RangeCheck`. If the launch is asynchronous, a later call raises the error.
  /// `message` must be a literal.
  RangeError range_check(const char* message) const;

  [[noreturn]] void refuse(std::string_view complaint) const;
  void require(bool holds, std::string_view complaint) const {
    if (!holds) refuse(complaint);
  }
  // A null tensor passes these checks.
  void require_floats(const Tensor& x) const;
  void require_numbers(const Tensor& x) const;
  void require_integers(const Tensor& x) const;
  void require_shape(const Tensor& x, const Extents& shape) const;
  void require_like(const Tensor& x, DType type, const Extents& shape) const;
  /// Returns the axis as a non-negative number.
  int checked_axis(const Tensor& x, int axis) const;

  /// Checks that `given` can be written, and returns it. If it is null, the binding's allocator may supply
  /// one.
  Tensor output(const Tensor& given, DType type, const Extents& shape) const;
  Tensor optional_output(const Tensor& given, DType type, const Extents& shape) const {
    return given ? output(given, type, shape) : given;
  }
  /// Uninitialised memory that lasts as long as this call's kernels.
  Tensor scratch(DType type, const Extents& shape);

  /// `input`, or a copy of it if it may overlap one of the outputs.
  Tensor apart(const Tensor& input, std::initializer_list<Tensor> outputs);
  /// As `apart`, but allows `input` to be exactly `output`, for a kernel that can work in place.
  Tensor apart_or_same(const Tensor& input, const Tensor& output) {
    return is_same_view(input, output) ? input : apart(input, {output});
  }
  Tensor dense_copy(const Tensor& x);
  /// Merges the axes from `first` up to `end`, copying `x` if its strides require that.
  Tensor flattened(const Tensor& x, int first, int end);

  /// Launches `kernel`, which is recorded and compiled the first time that it meets such arguments.
  template <typename... P>
  void launch(const Choices& choices, const char* name, void (*kernel)(P...), const Grid& grid,
              const typename Parameter<std::remove_cvref_t<P>>::Given&... arguments) const {
    Arguments passed(reinterpret_cast<uintptr_t>(kernel));
    (Parameter<std::remove_cvref_t<P>>::pass(passed, arguments), ...);
    run(choices, name, grid, passed, [&] {
      size_t next = 0;
      // Braces evaluate from left to right.
      std::apply(kernel, std::tuple<std::remove_cvref_t<P>...>{
                             Parameter<std::remove_cvref_t<P>>::receive(next, arguments)...});
    });
  }
  template <typename... X>
  void launch(const char* name, auto* kernel, const Grid& grid, const X&... arguments) const {
    launch(Choices{}, name, kernel, grid, arguments...);
  }

 private:
  std::string_view role_of(const Tensor& x) const;
  void run(const Choices& choices, const char* name, const Grid& grid, const Arguments& arguments,
           const std::function<void()>& record) const;

  const char* name_;
  On stream_;
  std::vector<Named> arguments_;
  Device memory_ = Device::cpu();
  Hardware hardware_;
  std::vector<std::shared_ptr<void>> scratch_;
};

constexpr bool kOptional = true;

void fill_with_zeros(const Call& call, const Tensor& out);
/// Copies and converts elements, between tensors of one shape that do not overlap.
void copy_elements(const Call& call, const Tensor& from, const Tensor& to);

}  // namespace anytile::ops
