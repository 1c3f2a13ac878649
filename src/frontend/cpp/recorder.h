// The state of the kernel that this thread is recording.
//
// Each C++ tile is a variable, written with `transform::assignment`, and `construct_ssa` later finds what
// loops and branches carry. So the recorder only appends operations, and checks that variables are in scope.
#pragma once

#include <deque>

#include "frontend/cpp/numbers.h"
#include "frontend/cpp/recording.h"
#include "support/support.h"

namespace anytile::language {

using detail::Extents;
using detail::Value;
using detail::Values;

/// An open region.
struct Scope {
  enum class Kind : uint8_t { Kernel, Branch, Loop, Combiner };

  Kind kind;
  uint32_t number = 0;
  ir::Block block = {};
  Values bounds = {};    ///< The start, stop and step of a counted loop.
  bool is_left = false;  ///< A break or a return leaves it early.
};

class Recorder {
 public:
  Recorder(const std::string& name, std::span<const detail::Parameter> parameters);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Null outside a recording.
  static Recorder* active();
  Recording finish();

  void set_location(detail::Here here) { here_ = here; }
  detail::Here location() const { return here_; }
  std::string place() const { return fmt::format("{}:{}", here_.file, here_.line); }
  /// For destructors, which cannot throw: the next operation throws the error instead.
  void defer_error(std::string message);
  void throw_deferred() const;

  const detail::Parameter& parameter(size_t number) const { return parameters_[number]; }
  const Values& parameter_values(size_t number) const { return parameter_values_.at(number); }
  void note_array(size_t parameter, const Values& words);

  /// Whether the value is of this kernel, and in scope.
  bool is_visible(Value value) const;
  /// The IR value. Throws unless it is visible.
  ir::Value use(Value value) const;
  std::vector<ir::Value> use(const Values& values) const;
  ir::Type type(Value value) const { return recording_.function.type(use(value)); }
  /// Whether `value` is visible, and was declared outside the innermost region.
  bool is_outer(Value value) const;

  Value new_value(const ir::Type& type, DType dtype = DType::Other);
  void add(ir::Op op);

  Scope& open(Scope::Kind kind);
  /// Ends the innermost region with `terminator`, unless it has jumped away already.
  Scope close(ir::Opcode terminator, const Values& operands = {});
  std::deque<Scope>& scopes() { return scopes_; }

 private:
  std::span<const detail::Parameter> parameters_;
  std::vector<Values> parameter_values_;
  Recording recording_;
  std::deque<Scope> scopes_;
  std::vector<uint32_t> scope_of_;  ///< By value.
  uint32_t scopes_opened_ = 0;
  uint32_t number_;
  detail::Here here_{"unknown location", 0};
  std::string deferred_error_;
  Recorder* outer_;
};

/// Throws outside a recording.
Recorder& recorder();

/// Throws, with the user's file and line.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail("{}: {}", recorder().place(), fmt::format(format, std::forward<Args>(args)...));
}

/// Adds an operation with one result.
Value make(ir::Opcode code, const Values& operands, const ir::Type& type, DType dtype,
           ir::Attributes attrs = {});
/// The same, for a tile of numbers.
Value make(ir::Opcode code, const Values& operands, DType dtype, const Extents& shape,
           ir::Attributes attrs = {});

Value number(DType type, const detail::Number& value);
/// "[4, 8]"
std::string to_string(const Extents& shape);
void check_shape(const Extents& shape);
/// Returns the axis as a non-negative number.
size_t checked_axis(int64_t axis, size_t rank);
Extents common_shape(const Values& values);
/// Converts indices to the widest of their types and `least`, since an operation takes indices of one type.
Values as_indices(const Values& indices, DType least);

template <typename Enum>
constexpr int64_t attribute(Enum value) {
  return static_cast<int64_t>(value);
}

}  // namespace anytile::language
