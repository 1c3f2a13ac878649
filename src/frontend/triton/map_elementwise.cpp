// `map_elementwise` applies a function of scalars, with branches, to each element. On whole tiles, both sides
// of each branch are computed, and a select chooses.
#include "frontend/triton/step.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

class Lifter {
 public:
  Lifter(transform::Rewriter& out, ir::Shape shape) : out_(out), shape_(std::move(shape)) {}

  void bind(Value scalar, Value tile) { tiles_[scalar] = tile; }

  /// `taken` says for which elements the block runs, and is absent if for all. Returns what it yields.
  Values lift(const ir::Block& block, Value taken) {
    for (const ir::Op& op : block.ops) {
      Values operands;
      for (const Value operand : op.operands) operands.push_back(operand ? tile_of(operand) : operand);
      if (op.code == Opcode::Yield) return operands;
      out_.set_location(op.location);
      if (op.code == Opcode::If)
        lift_branch(op, operands[0], taken);
      else if (op.code == Opcode::Assume && op.attrs.empty())  // An assignment to a variable.
        bind(op.result(), taken && tiles_.contains(op.result())
                              ? out_.select(taken, operands[0], tile_of(op.result()))
                              : operands[0]);
      else if (op.code == Opcode::Assume)
        bind(op.result(), operands[0]);
      else if ((op.is_elementwise() || op.code == Opcode::Constant) && out_.type(op.result()).rank() == 0)
        bind(op.result(),
             out_.make(op.code, operands, ir::Type::tile(out_.type(op.result()).element, shape_), op.attrs));
      else
        fail("has `{}` in its function, where anytile takes only arithmetic and branches", op.name());
    }
    return {};
  }

 private:
  Value tile_of(Value scalar) {
    return tiles_.contains(scalar) ? tiles_.at(scalar) : out_.broadcast(scalar, shape_);
  }

  void lift_branch(const ir::Op& op, Value condition, Value taken) {
    const auto within = [&](Value side) { return taken ? out_.binary(Opcode::AndI, taken, side) : side; };
    const Values first = lift(op.regions[0], within(condition)),
                 second = lift(op.regions[1],
                               within(out_.binary(Opcode::XorI, condition, out_.constant(Scalar::I1, 1))));
    if (first.size() != op.results.size() || second.size() != first.size())
      fail("has branches that yield different values");
    for (size_t i = 0; i < first.size(); ++i)
      bind(op.results[i], out_.select(condition, first[i], second[i]));
  }

  transform::Rewriter& out_;
  ir::Shape shape_;
  std::map<Value, Value> tiles_;
};

}  // namespace

std::vector<Values> map_elementwise(const Step& step, const ir::Block& function) {
  const int64_t pack = step.integer("pack");
  const ir::Type first = step.type(0);
  if (pack < 1 || first.size() % pack != 0 || function.arguments.size() != step.operands.size() * pack)
    fail("packs {} elements of a tensor of {} into {} arguments", pack, first.size(),
         function.arguments.size());
  Lifter lifter(step.out, pack == 1 ? first.shape : ir::Shape{first.size() / pack});
  for (size_t i = 0; i < function.arguments.size(); ++i)
    lifter.bind(
        function.arguments[i],
        pack == 1 ? step[i] : column_of(step.out, step[i / pack], pack, static_cast<int64_t>(i % pack)));
  const Values results = lifter.lift(function, {});
  std::vector<Values> tiles;
  for (size_t i = 0; i + pack <= results.size(); i += pack)
    tiles.push_back({pack == 1 ? results[i]
                               : step.out.reshape(side_by_side(step.out, std::span(results).subspan(i, pack)),
                                                  first.shape)});
  return tiles;
}

}  // namespace anytile::triton
