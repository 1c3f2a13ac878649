// What the typed language is built on. These functions add operations to the kernel that this thread is
// recording; they check shapes, and leave element types and ranks to their callers' templates.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "anytile/options.h"
#include "anytile/types.h"

namespace anytile::detail {

/// As a default argument, the caller's place in the source.
struct Here {
  const char* file;
  int line;

  explicit Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

/// An operator cannot take a default argument, so it gets the caller's place from converting an operand to
/// this.
template <typename T>
struct Located {
  T& value;
  Here here;

  Located(T& value, Here here = Here()) : value(value), here(here) {}
};

struct Value {
  uint32_t id = 0;
  uint32_t recording = 0;
  DType type = DType::Other;
};

using Values = std::vector<Value>;
using Extents = std::vector<int64_t>;

#pragma GCC visibility push(default)

/// Sets the source location of the operations that follow.
void at(Here here);
Here last_place();

Value declare(Value initial);
void assign(Value& variable, Value value);
void release(Value variable) noexcept;

/// A variable of the kernel, which lives as long as this object. Loops and branches track what it holds.
class Variable {
 public:
  explicit Variable(Value initial) : variable_(declare(initial)) {}
  Variable(const Variable& other) : Variable(other.variable_) {}
  Variable& operator=(const Variable& other) {
    assign(variable_, other.variable_);
    return *this;
  }
  ~Variable() { release(variable_); }

  operator Value() const { return variable_; }

 private:
  Value variable_;
};

/// The values of one of the kernel's parameters: a scalar; an array's pointer, extents and strides; or a
/// list's pointer and length.
Values parameter(size_t number);

// Element by element

enum class Function : uint8_t {
  // clang-format off
  Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual,
  Add, Subtract, Multiply, Divide, Remainder, FloorDivide, Modulo, Maximum, Minimum, Negate, Abs,
  And, Or, Xor, Not,
  ShiftLeft, ShiftRight, CeilDivide,
  Fma, Pow, Atan2, Sqrt, Rsqrt, Exp, Exp2, Log, Log2, Sin, Cos, Tan, Sinh, Cosh, Tanh, Floor, Ceil, Erf,
  // clang-format on
};

/// A scalar, or with several numbers a row.
Value constant(DType type, std::span<const Number> numbers);
Value convert(Value x, DType type, Rounding rounding = Rounding::NearestEven);
Value bitcast(Value x, DType type);
/// Broadcasts its operands, which are of one type.
Value apply(Function function, const Values& operands, const Maths& options = {});
Value select(Value condition, Value x, Value y);
Value assume_divisible(Value x, int64_t divisor);

// Shapes

Extents shape_of(Value x);
int64_t extent_of(Value x, int axis);
Value iota(DType type, int64_t length);
Value reshape(Value x, Extents shape);
Value broadcast(Value x, const Extents& shape);
Value expand_dims(Value x, int axis);
Value permute(Value x, const Extents& order);
Value transpose(Value x, int axis0, int axis1);
Value concatenate(Value x, Value y, int axis);
Value extract(Value x, const Values& index, const Extents& shape);
Value insert(Value x, const Values& index, Value slice);
Value pack(Value x);
Value unpack(Value bytes, DType type);

// Reductions and MMAs

struct Along {
  enum class Kind : uint8_t { Reduce, ReduceKeepingAxis, Scan, ScanInReverse };
  Kind kind;
  int axis;
};

/// Takes the accumulators and then the elements.
using Combiner = std::function<Values(const Values&)>;

Values combine(const Values& tiles, Along along, std::span<const Number> identities,
               const Combiner& combiner);
Value combine(Value x, Along along, Function function, const Maths& options);
/// The position of the first maximum or minimum.
Value position_of(Value x, Along along, Function extreme, const Maths& options);
[[noreturn]] ANYTILE_API void refuse_axes();
/// `scales` is empty, or has one tile for each operand.
Value multiply_add(Value x, Value y, Value accumulator, const Values& scales, bool fast);
Value multiply(Value x, Value y, DType accumulator);

// Memory. An array is its pointer, extents and strides, as `parameter` gives them.

enum class Update : uint8_t { Add, Max, Min, And, Or, Xor, Exchange };

struct TileOfArray {
  Values array;
  Values index;
  const Access& options;
  bool is_sparse = false;  ///< One index is a row of positions, and the others count elements.
};

Value count_tiles(const Values& array, int axis, const Extents& shape, const Access& options);
Value load(const TileOfArray& from, const Extents& shape);
void store(const TileOfArray& to, Value tile, std::optional<Update> update);

struct Elements {
  Values array;
  Values indices;
  std::optional<Value> mask;
  bool check_bounds;
};

Value gather(const Elements& from, Value padding, int latency);
void scatter(const Elements& to, Value tile, int latency);
Value update(const Elements& at, Update update, Value operand, const Atomic& options);
Value compare_and_swap(const Elements& at, Value expected, Value desired, const Atomic& options);

/// The extent or stride.
Value dimension(const Values& array, int axis, bool is_stride);
Values slice(const Values& array, int axis, Value start, Value stop);
Values memory_of(const Values& array);
Values array_in_list(size_t parameter, Value index);

// The grid, control flow and messages

enum class Jump : uint8_t { Break, Continue, Return };

Value grid_value(int axis, bool is_count);
void branch(Value condition, const std::function<void()>& then, const std::function<void()>& otherwise);
void check_step(int64_t step);
/// Returns the counter. What is recorded until `end_loop` is the body.
Value begin_loop(Value start, Value stop, Value step);
void begin_loop();
void end_loop();
/// Called when C++'s own break or return leaves the body of a recorded loop, which is an error.
void abandon_loop(Here loop) noexcept;
void jump(Jump kind);
void wait_for_prerequisites();
void launch_dependents();

/// Text, or a tile to print.
struct Printed {
  std::string text;
  std::optional<Value> tile;
};

void print(const std::vector<Printed>& items);
void print(const std::string& format, const Values& tiles);
void require(Value condition, const std::string& message);

#pragma GCC visibility pop

}  // namespace anytile::detail
