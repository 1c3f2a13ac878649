// How a kernel reports an index that is out of range.
#pragma once

#include "ops/parameters.h"

namespace anytile::ops {

/// What `Call::range_check` gives, for a kernel's `RangeCheck` parameter.
struct RangeError {
  const char* message;
  Tensor flag = {};  ///< See platform/gpu/deferred_errors.h. Without one, the kernel asserts.
};

class RangeCheck {
 public:
  RangeCheck(const char* message, std::optional<ArrayAs<int, 1>> flag)
      : message_(message), flag_(std::move(flag)) {}

  template <size_t Rank>
  void require(const Tile<bool, Rank>& holds) const {
    if (!flag_) return assert_(holds, message_);
    const auto zeros = astype<int>(holds) * 0;
    flag_->scatter(zeros, zeros + 1, !holds);
  }

 private:
  const char* message_;
  std::optional<ArrayAs<int, 1>> flag_;
};

template <>
struct Parameter<RangeCheck> {
  using Given = RangeError;
  static void pass(Arguments& arguments, const RangeError& error) {
    arguments.add_constant(reinterpret_cast<uintptr_t>(error.message));  // An assertion has it compiled in.
    arguments.add_array(error.flag);
  }
  static RangeCheck receive(size_t& next, const RangeError& error) {
    return {error.message, Parameter<std::optional<ArrayAs<int, 1>>>::receive(next, error.flag)};
  }
};

}  // namespace anytile::ops
