#include "ir/verifier.h"

#include "ir/type_rules.h"
#include "support/support.h"

namespace anytile::ir {
namespace {

/// Why no value may have this type, or nothing.
std::string fault_of(const Type& type) {
  if (type.rank() > kMaxRank || type.extents.size() > kMaxRank)
    return fmt::format("has more than {} axes", kMaxRank);
  int bits = 0;
  for (const int64_t extent : type.shape) {
    if (!is_power_of_two(extent)) return "has an extent that is not a power of two";
    bits += exponent_of(extent);
  }
  if (bits > exponent_of(kMaxTileElements)) return fmt::format("has more than {} elements", kMaxTileElements);
  if (type.kind != Type::Kind::TensorView && type.kind != Type::Kind::PartitionView) return "";
  if (type.element.is_pointer || type.extents.size() != type.strides.size())
    return "is not a view of numbers";
  if (std::ranges::any_of(type.extents, [](int64_t n) { return n < 0 && n != kDynamic; }))
    return "has a negative extent";
  if (type.kind == Type::Kind::TensorView) return "";
  if (type.rank() != type.extents.size() || !is_permutation(type.order, type.rank()))
    return "does not pair each tile axis with a tensor axis";
  if (!type.steps.empty() && (type.steps.size() != type.rank() || std::ranges::min(type.steps) < 1 ||
                              std::ranges::max(type.steps) > INT32_MAX))
    return "lacks a positive step for each axis";
  if (type.sparse_axis && (*type.sparse_axis >= type.rank() || type.steps != Shape(type.rank(), 1)))
    return "has an impossible sparse axis";
  if (type.padding.value_or(Padding::Zero) != Padding::Zero && !type.element.is_float())
    return "pads integers with a float";
  return "";
}

class Verifier {
 public:
  /// With a rule, it takes a GPU's IR.
  Verifier(const Function& function, const TypeRule* rule)
      : function_(function), rule_(rule), states_(function) {}

  void run() {
    for (const auto& [attr, value] : function_.attrs)
      if (attr != Attr::Hints && attr != Attr::LaunchFacts && attr != Attr::HasFewBlocks &&
          !(rule_ && is_gpu_attribute(attr)))
        fail("invalid IR: a kernel takes no attribute '{}'", info(attr).name);
    verify_block(function_.body, {}, 0);
    for (const Type& type : types_of(function_.body.arguments))
      if (!type.is_tile() || type.rank() != 0)
        fail("invalid IR: parameter type {} is not a scalar", to_string(type));
  }

 private:
  enum class State : uint8_t { Undefined, Visible, OutOfScope };

  /// What the terminators of a block may leave.
  struct Context {
    const Op* parent = nullptr;
    const Op* loop = nullptr;
    bool in_combiner = false;
  };

  std::vector<Type> types_of(std::span<const Value> values) const {
    std::vector<Type> types;
    for (const Value value : values) types.push_back(function_.type(value));
    return types;
  }

  void check_definition(Value value, const Location& location) const {
    if (value.id >= function_.types.size() || states_[value] != State::Undefined)
      fail("{}: invalid IR: a value is defined twice, or has no type", to_string(location));
    const Type& type = function_.type(value);
    const bool is_for_gpu = type.layout || type.kind > Type::Kind::PartitionView;
    const std::string fault = is_for_gpu && !rule_ ? "is not of the tile IR" : fault_of(type);
    if (!fault.empty())
      fail("{}: the type {} {}", to_string(location), to_string(function_.type(value)), fault);
  }

  void verify_block(const Block& block, const Context& context, int depth) {
    const Location location = context.parent ? context.parent->location : Location{};
    // A GPU's passes add a few levels of their own.
    if (depth > kMaxNesting && !rule_)
      fail("{}: regions nest more than {} deep", to_string(location), kMaxNesting);
    if (block.ops.empty() || block.ops.back().family() != Family::Terminator)
      fail("{}: invalid IR: a block lacks its terminator", to_string(location));
    std::vector<Value> defined;
    const auto define = [&](const std::vector<Value>& values) {
      for (const Value value : values) {
        check_definition(value, location);
        states_[value] = State::Visible;
        defined.push_back(value);
      }
    };
    define(block.arguments);
    for (const Op& op : block.ops) {
      require(op.family() != Family::Terminator || &op == &block.ops.back(), op,
              "is not the last of its block");
      verify_op(op, context, depth);
      define(op.results);
    }
    for (const Value value : defined) states_[value] = State::OutOfScope;
  }

  void verify_op(const Op& op, const Context& context, int depth) {
    for (const Value value : op.results) check_definition(value, op.location);
    require(rule_ || !is_gpu_operation(op.code), op, "is not of the tile IR");
    check_against_table(op);
    if (!rule_ || !(*rule_)(op)) check_types(function_, op);
    if (context.in_combiner) check_combiner_op(op);
    if (op.family() == Family::Terminator) check_terminator(op, context);
    if (op.regions.empty()) return;
    Context inner{&op, op.is_loop() ? &op : context.loop, context.in_combiner};
    if (op.family() != Family::Control) inner = {&op, nullptr, true};
    if (is_gpu_operation(op.code)) inner.loop = nullptr;  // Nothing jumps out of these.
    for (const Block& region : op.regions) {
      for (const Value value : region.arguments) check_definition(value, op.location);
      require(types_of(region.arguments) == region_argument_types(op), op, "has the wrong region arguments");
      verify_block(region, inner, depth + 1);
    }
  }

  void check_against_table(const Op& op) const {
    const OpInfo& entry = info(op.code);
    require(entry.has_operand_list() ? op.operands.size() >= entry.single_operands()
                                     : op.operands.size() == entry.single_operands(),
            op, "has the wrong number of operands");
    require(entry.count(Field::Kind::Results) || op.results.size() == entry.count(Field::Kind::Result), op,
            "has the wrong number of results");
    require(op.regions.size() == entry.regions(), op, "has the wrong number of regions");
    std::vector<bool> optional;
    for (const Field& field : entry.fields)
      if (field.kind == Field::Kind::Operand || field.kind == Field::Kind::Token)
        optional.push_back(field.optional);
    optional.resize(op.operands.size());
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Value value = op.operands[i];
      require(value ? value.id < function_.types.size() && states_[value] == State::Visible : optional[i], op,
              "uses a value that is not defined there");
    }
    for (const auto& [attr, value] : op.attrs) {
      const AttrInfo& known = info(attr);
      const bool fits = (entry.accepts(attr) || is_gpu_operation(op.code) ||
                         (rule_ && (is_gpu_attribute(attr) || attr == Attr::Text))) &&
                        value.index() == static_cast<size_t>(known.kind) &&
                        (known.enumerators.empty() || op.attrs.get<size_t>(attr) < known.enumerators.size());
      if (!fits) require(false, op, fmt::format("does not take this '{}'", known.name));
    }
  }

  void check_combiner_op(const Op& op) const {
    const auto is_scalar = [&](Value value) { return !value || function_.type(value).size() == 1; };
    const bool on_scalars = std::ranges::all_of(op.results, is_scalar) &&
                            (op.code == Opcode::Extract || std::ranges::all_of(op.operands, is_scalar));
    const bool is_pure = !op.is_access() && op.family() != Family::Effect && op.code != Opcode::Return;
    require(on_scalars && is_pure, op, "cannot be in the function of a reduction or scan");
  }

  /// One scalar for each operand of a reduction or scan, `repeats` times over.
  std::vector<Type> combiner_types(const Op& op, size_t repeats) const {
    std::vector<Type> types;
    for (const Value value : op.operands)
      types.insert(types.end(), repeats, Type::tile(function_.type(value).element));
    return types;
  }

  std::vector<Type> region_argument_types(const Op& op) const {
    if (op.family() != Family::Control) return combiner_types(op, 2);
    if (op.code == Opcode::Repeat) return {Type::tile(Scalar::I32)};
    std::vector<Type> types = types_of(op.list());
    for (const std::vector<Type>& passed : {types, types_of(op.results)})
      for (const Type& type : passed) require(type.is_tile() || type.is_token(), op, "cannot carry a view");
    if (op.code == Opcode::For) {
      require(types == types_of(op.results), op, "must give the types that it carries");
      types.insert(types.begin(), function_.type(op.operands[0]));
    }
    return types;
  }

  void check_terminator(const Op& op, const Context& context) const {
    std::vector<Type> expected;
    if (op.code == Opcode::Yield) {
      require(context.parent && !context.parent->is_loop(), op, "must end a branch or a combiner");
      expected = context.parent->family() == Family::Control ? types_of(context.parent->results)
                                                             : combiner_types(*context.parent, 1);
    } else if (op.code == Opcode::Continue) {
      require(context.loop != nullptr, op, "must be in a loop");
      expected = types_of(context.loop->list());
    } else if (op.code == Opcode::Break) {
      require(context.loop && context.loop->code == Opcode::Loop, op, "must be in a 'loop'");
      expected = types_of(context.loop->results);
    }
    require(op.results.empty() && types_of(op.operands) == expected, op, "passes on the wrong types");
  }

  const Function& function_;
  const TypeRule* rule_;
  ValueMap<State> states_;
};

}  // namespace

void verify(const Function& function) { Verifier(function, nullptr).run(); }

void verify(const Function& function, const TypeRule& own_rule) {
  Function bare = function;
  for (Type& type : bare.types) type.layout.reset();
  Verifier(bare, &own_rule).run();
}

}  // namespace anytile::ir
