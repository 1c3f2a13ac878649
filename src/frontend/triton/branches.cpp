// A block that one branch leads to goes inside that branch. One that several lead to goes after the nearest
// block that they all pass through, under a flag that says whether any was taken.
#include "frontend/triton/branches.h"

#include "support/support.h"
#include "transform/front_end.h"

namespace anytile::triton {
namespace {

using transform::Rewriter;

class Structurer {
 public:
  Structurer(const Region& body, bool is_kernel, const BlockReader& reader)
      : body_(body), is_kernel_(is_kernel), reader_(reader), nodes_(body.size()) {
    for (size_t i = 0; i < body.size(); ++i) numbers_[body[i].label] = i;
    for (const size_t from : in_order()) {
      nodes_[from].depth = from == 0 ? 0 : nodes_[nodes_[from].dominator].depth + 1;
      if (nodes_[from].predecessors > 1) nodes_[nodes_[from].dominator].merges.push_back(from);
      for (const size_t to : successors_of(from))
        nodes_[to].dominator = std::exchange(nodes_[to].has_dominator, true)
                                   ? common_dominator(nodes_[to].dominator, from)
                                   : from;
    }
  }

  std::vector<Values> run(const std::vector<Type>& results, Rewriter& out) {
    for (const Type& type : results) results_.push_back(declare(type, out));
    add_block(0, {}, out);
    return current(results_, out);
  }

 private:
  struct Node {
    size_t predecessors = 0, dominator = 0, depth = 0;
    bool has_dominator = false;
    std::vector<size_t> merges;  ///< Those that it dominates and several branches lead to, in order.
    // The variables of such a block.
    Value is_reached;
    Values arguments;
  };

  const Operation& end_of(size_t block) const {
    if (body_[block].operations.empty()) fail("a block is empty");
    return body_[block].operations.back();
  }

  std::vector<size_t> successors_of(size_t block) const {
    std::vector<size_t> successors;
    for (const auto& [label, first_operand] : end_of(block).successors) {
      const auto found = numbers_.find(label);
      if (found == numbers_.end() || found->second == 0)
        fail("a branch leads to {}, which is no later block", label);
      successors.push_back(found->second);
    }
    return successors;
  }

  /// Each block that can be reached, after all its predecessors, which this counts.
  std::vector<size_t> in_order() {
    std::vector<size_t> reached{0}, order{0}, seen(body_.size());
    for (size_t i = 0; i < reached.size(); ++i)
      for (const size_t to : successors_of(reached[i]))
        if (nodes_[to].predecessors++ == 0) reached.push_back(to);
    for (size_t i = 0; i < order.size(); ++i)
      for (const size_t to : successors_of(order[i]))
        if (++seen[to] == nodes_[to].predecessors) order.push_back(to);
    if (order.size() < reached.size()) fail("its branches form a loop");
    return order;
  }

  size_t common_dominator(size_t a, size_t b) const {
    while (a != b) {
      size_t& deeper = nodes_[a].depth > nodes_[b].depth ? a : b;
      deeper = nodes_[deeper].dominator;
    }
    return a;
  }

  static Value copy_of(Value value, Rewriter& out) {
    return out.append(transform::assignment(out.function().new_value(out.type(value)), value)).result();
  }

  static Value declare(const Type& type, Rewriter& out) {
    if (type.is_descriptor) fail("a tensor descriptor cannot pass an early `return`");
    return copy_of(placeholder(out, type.tile), out);
  }

  static std::vector<Values> current(const Values& variables, Rewriter& out) {
    std::vector<Values> values;
    for (const Value variable : variables) values.push_back({copy_of(variable, out)});
    return values;
  }

  static void assign(const Values& variables, std::span<const Values> values, Rewriter& out) {
    if (variables.size() != values.size())
      fail("a branch has {} values where {} are wanted", values.size(), variables.size());
    for (size_t i = 0; i < variables.size(); ++i)
      out.append(transform::assignment(variables[i], values[i][0]));
  }

  ir::Block branch(const std::function<void(Rewriter&)>& fill) const {
    return reader_.nested([&](Rewriter& inner) {
      fill(inner);
      inner.add(Opcode::Yield, {});
    });
  }

  bool only_ends_the_kernel(size_t block) const {
    return is_kernel_ && body_[block].operations.size() == 1 && end_of(block).successors.empty();
  }

  void add_block(size_t block, std::vector<Values> arguments, Rewriter& out) {
    // A chain of blocks is followed in this loop, so that a kernel with many early returns nests no deeper.
    std::vector<size_t> merges;
    for (std::optional<size_t> next = block; next;) {
      const Node& node = nodes_[*next];
      for (const size_t merge : node.merges) {
        nodes_[merge].is_reached = declare({ir::Type::tile(Scalar::I1)}, out);
        for (const Argument& argument : body_[merge].arguments)
          nodes_[merge].arguments.push_back(declare(argument.type, out));
      }
      merges.insert(merges.begin(), node.merges.begin(), node.merges.end());
      next = add_end(*next, reader_.read(body_[*next], arguments, out), arguments, out);
    }
    for (const size_t merge : merges)
      out.add(
          Opcode::If, {nodes_[merge].is_reached}, {}, {},
          {branch([&](Rewriter& inner) { add_block(merge, current(nodes_[merge].arguments, inner), inner); }),
           branch([](Rewriter&) {})});
  }

  /// Returns the block that goes on from here, if one does, and sets its `arguments`.
  std::optional<size_t> add_end(size_t block, const std::vector<Values>& operands,
                                std::vector<Values>& arguments, Rewriter& out) {
    const std::vector<size_t> successors = successors_of(block);
    const auto passed = [&](size_t i) {
      const auto& starts = end_of(block).successors;
      const size_t first = starts[i].second,
                   end = i + 1 < starts.size() ? starts[i + 1].second : operands.size();
      if (end > operands.size()) fail("a block has two ends");
      return std::vector<Values>(operands.begin() + static_cast<int64_t>(first),
                                 operands.begin() + static_cast<int64_t>(end));
    };
    if (successors.empty()) {
      assign(results_, operands, out);
      return std::nullopt;
    }
    if (successors.size() > 2 || (successors.size() == 2 && operands.empty()))
      fail("a branch lacks its condition");
    const auto ends = std::ranges::find_if(successors, [&](size_t to) { return only_ends_the_kernel(to); });
    if (successors.size() == 2 && ends == successors.end()) {
      const auto side = [&](size_t i) {
        return branch([&](Rewriter& inner) {
          if (!reach_merge(successors[i], passed(i), inner)) add_block(successors[i], passed(i), inner);
        });
      };
      out.add(Opcode::If, {operands[0][0]}, {}, {}, {side(0), side(1)});
      return std::nullopt;
    }
    const size_t onward = successors.size() == 2 && ends == successors.begin();
    if (successors.size() == 2) {
      std::vector<ir::Block> sides(2, branch([](Rewriter&) {}));
      sides[1 - onward].ops.back().code = Opcode::Return;
      out.add(Opcode::If, {operands[0][0]}, {}, {}, std::move(sides));
    }
    arguments = passed(onward);
    return reach_merge(successors[onward], arguments, out) ? std::nullopt : std::optional(successors[onward]);
  }

  /// False if only this branch leads to the block.
  bool reach_merge(size_t block, const std::vector<Values>& arguments, Rewriter& out) const {
    const Node& node = nodes_[block];
    if (node.predecessors == 1) return false;
    assign(node.arguments, arguments, out);
    out.append(transform::assignment(node.is_reached, out.constant(Scalar::I1, 1)));
    return true;
  }

  const Region& body_;
  bool is_kernel_;
  const BlockReader& reader_;
  std::map<std::string, size_t> numbers_;
  std::vector<Node> nodes_;
  Values results_;
};

}  // namespace

std::vector<Values> structure_branches(const Region& body, const std::vector<Type>& results, bool is_kernel,
                                       Rewriter& out, const BlockReader& reader) {
  return Structurer(body, is_kernel, reader).run(results, out);
}

}  // namespace anytile::triton
