// The IR: one kernel in SSA form with structured control flow.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "ir/operations.h"
#include "ir/type.h"

namespace anytile::ir {

/// Regions nest no deeper than this.
constexpr int kMaxNesting = 64;

/// An index into a function's table of values, or none.
struct Value {
  static constexpr uint32_t kNone = ~uint32_t{0};
  uint32_t id = kNone;

  explicit operator bool() const { return id != kNone; }
  auto operator<=>(const Value&) const = default;
};

struct SourceLine {
  std::string file;
  int64_t line = 0;
  int64_t column = 0;
  auto operator<=>(const SourceLine&) const = default;
};

/// A place in the user's source, then each call that led there. Empty when unknown.
using Location = std::vector<SourceLine>;

/// "file.py:12", or "unknown location".
std::string to_string(const Location& location);

struct Op;

struct Block {
  std::vector<Value> arguments;
  std::vector<Op> ops;  ///< The last one is a terminator.
};

struct Op {
  Opcode code;
  std::vector<Value> operands = {};
  std::vector<Value> results = {};
  Attributes attrs = {};
  std::vector<Block> regions = {};
  Location location = {};

  Family family() const { return info(code).family; }
  std::string_view name() const { return info(code).name; }
  bool is_elementwise() const { return family() <= Family::Assume; }
  /// Whether `Arithmetic` can compute it.
  bool is_arithmetic() const { return is_elementwise() && family() != Family::Assembly; }
  bool is_access() const { return family() == Family::Read || family() == Family::Write; }
  /// Whether this is an access that other blocks may race with.
  bool is_atomic() const {
    return attrs.get<Semantics>(Attr::Semantics) != Semantics::Weak || code == Opcode::AtomicRmw ||
           code == Opcode::AtomicCas || code == Opcode::AtomicReduceView;
  }
  /// Approximate modes count as nearest, which is always close enough.
  Rounding rounding() const {
    const auto mode = attrs.get<Rounding>(Attr::Rounding);
    return mode == Rounding::Approx || mode == Rounding::Full ? Rounding::NearestEven : mode;
  }
  bool is_loop() const { return code == Opcode::For || code == Opcode::Loop; }
  Value result() const { return results.front(); }
  const Block& body() const { return regions.front(); }

  /// The operands after the single ones: a view's indices, or a loop's initial values.
  std::span<const Value> list() const { return std::span(operands).subspan(info(code).single_operands()); }
  /// All of them, but for a loop's initial values.
  std::span<const Value> deciding_operands() const {
    return std::span(operands).first(is_loop() ? info(code).single_operands() : operands.size());
  }
  /// The token that an access waits for, if any.
  Value token() const { return operands[info(code).single_operands() - 1]; }
  /// A loop's body arguments, without the counter.
  std::span<const Value> carried() const { return std::span(body().arguments).subspan(code == Opcode::For); }
};

struct Function {
  std::string name;
  Attributes attrs;
  Block body;              ///< Its arguments are the kernel's flat parameters.
  std::deque<Type> types;  ///< By value. Adding one moves no other.

  const Type& type(Value value) const { return types[value.id]; }
  Value new_value(Type type) {
    types.push_back(std::move(type));
    return {static_cast<uint32_t>(types.size() - 1)};
  }
};

/// The operation that is all of a reduction's or scan's function, applied to its two arguments, if there is
/// one.
const Op* sole_combiner(const Op& reduction);

/// Side data for each value of a function.
template <typename T>
class ValueMap {
 public:
  explicit ValueMap(const Function& function) : entries_(function.types.size()) {}
  T& operator[](Value value) { return entries_[value.id].data; }
  const T& operator[](Value value) const { return entries_[value.id].data; }

 private:
  struct Entry {  // keeps std::vector<bool> away
    T data{};
  };
  std::vector<Entry> entries_;
};

/// Visits every operation in program order, each before the ones in its regions.
template <typename BlockType, typename Visitor>
void walk(BlockType& block, const Visitor& visit) {
  for (auto& op : block.ops) {
    visit(op);
    for (auto& region : op.regions) walk(region, visit);
  }
}

}  // namespace anytile::ir
