// The grid, loops, branches and messages.
//
// A kernel's C++ runs once, to record it. So a plain `if` or `for` on host values chooses or repeats what is
// recorded, and the ones here, whose bodies also run once, become part of the kernel.
#pragma once

#include <string_view>

#include "anytile/tile.h"

namespace anytile {

inline Scalar<int32_t> block_id(int axis, detail::Here here = detail::Here()) {
  detail::at(here);
  return Scalar<int32_t>(detail::grid_value(axis, false));
}

inline Scalar<int32_t> num_blocks(int axis, detail::Here here = detail::Here()) {
  detail::at(here);
  return Scalar<int32_t>(detail::grid_value(axis, true));
}

namespace detail {

template <typename I>
class Range {
 public:
  struct Iterator {
    Range* range;

    Scalar<I> operator*() const { return Scalar<I>(range->counter_); }
    bool operator!=(const Iterator& /*end*/) const { return range->is_open_; }
    void operator++() {
      range->is_open_ = false;
      at(range->here_);
      end_loop();
    }
  };

  Range(Value start, Value stop, Value step, Here here)
      : start_(start), stop_(stop), step_(step), here_(here) {}
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() {
    if (is_open_) abandon_loop(here_);
  }

  Iterator begin() {
    at(here_);
    counter_ = begin_loop(start_, stop_, step_);
    is_open_ = true;
    return {this};
  }
  Iterator end() { return {this}; }

 private:
  Variable start_, stop_, step_;
  Here here_;
  Value counter_;
  bool is_open_ = false;
};

template <typename T, size_t Rank>
Value condition_value(const Tile<T, Rank>& condition) {
  static_assert(std::same_as<T, bool>, "anytile: a condition must be a bool; compare with zero");
  static_assert(Rank == 0,
                "anytile: a branch needs one bool for the whole tile block; use where, or reduce the tile");
  return condition.value();
}

inline void jump_from(Here here, Jump kind) {
  at(here);
  jump(kind);
}

/// An argument of `print`.
struct Printable : Printed {
  Here here;

  template <typename X>
  Printable(X x, Here here = Here()) : here(here) {
    at(here);
    if constexpr (Operand<X>)
      tile = value_of(x);
    else
      text = std::string_view(x);
  }
};

}  // namespace detail

/// `for (auto k : range(start, stop, step))` is a loop of the kernel. The step is positive.
template <detail::Operand Start, detail::Operand Stop, detail::Operand Step = int>
auto range(Start start, Stop stop, Step step = 1, detail::Here here = detail::Here()) {
  constexpr detail::DType type = detail::checked_common_type<Start, Stop, Step>();
  static_assert(detail::is_integer(type) && detail::highest_rank<Start, Stop, Step>() == 0,
                "anytile: range takes integer scalars");
  detail::at(here);
  if constexpr (Element<Step>) detail::check_step(step);
  return detail::Range<detail::TypeOf<type>>(detail::value_as(type, start), detail::value_as(type, stop),
                                             detail::value_as(type, step), here);
}

template <detail::Operand Stop>
auto range(Stop stop, detail::Here here = detail::Here()) {
  return range(0, stop, 1, here);
}

/// `if_(x > 0, [&] { ... }, [&] { ... })`. The second branch is optional.
template <typename T, size_t Rank>
void if_(const Tile<T, Rank>& condition, const std::function<void()>& then,
         const std::function<void()>& otherwise = {}, detail::Here here = detail::Here()) {
  detail::at(here);
  detail::branch(detail::condition_value(condition), then, otherwise);
}

/// Leaves the innermost loop of the kernel.
inline void break_(detail::Here here = detail::Here()) { detail::jump_from(here, detail::Jump::Break); }
/// Starts the next iteration of the innermost loop.
inline void continue_(detail::Here here = detail::Here()) { detail::jump_from(here, detail::Jump::Continue); }
/// Ends this tile block.
inline void return_(detail::Here here = detail::Here()) { detail::jump_from(here, detail::Jump::Return); }

/// `while_([&] { return x > 0; }, [&] { ... })`. The body is optional.
template <typename Condition>
void while_(const Condition& condition, const std::function<void()>& body = {},
            detail::Here here = detail::Here()) {
  static_assert(std::is_invocable_v<Condition>,
                "anytile: while_ takes its condition as a lambda, to evaluate it in each iteration");
  detail::at(here);
  detail::begin_loop();
  if_(
      condition(), {}, [&] { break_(here); }, here);
  if (body) body();
  detail::at(here);
  detail::end_loop();
}

/// Prints text, numbers and tiles on one line, with spaces between.
template <typename... X>
void print(const detail::Printable& first, X... rest) {
  detail::print({first, detail::Printable(rest, first.here)...});
}

/// As printf, with a conversion such as %d or %.3f for each number or tile.
template <detail::Operand... X>
void print_formatted(const detail::Printable& format, X... x) {
  detail::print(format.text, {detail::value_of(x)...});
}

/// Stops the tile block, and makes the launch throw, unless every element is true.
template <typename T, size_t Rank>
void assert_(const Tile<T, Rank>& condition, const std::string& message = {},
             detail::Here here = detail::Here()) {
  static_assert(std::same_as<T, bool>, "anytile: a condition must be a bool; compare with zero");
  detail::at(here);
  detail::require(condition.value(), message);
}

/// Waits until the launches before this one in its stream have finished, as in programmatic dependent launch.
inline void grid_dependency_wait(detail::Here here = detail::Here()) {
  detail::at(here);
  detail::wait_for_prerequisites();
}

/// Lets the next launch of the stream start, as in programmatic dependent launch.
inline void grid_dependency_launch(detail::Here here = detail::Here()) {
  detail::at(here);
  detail::launch_dependents();
}

}  // namespace anytile
