#include <set>

#include "transform/front_end.h"

namespace anytile::transform {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Variables = std::vector<Value>;

bool is_assignment(const Op& op) { return op.code == Opcode::Assume && op.attrs.empty(); }

class Renamer {
 public:
  explicit Renamer(ir::Function& function) : function_(function), current_(function) {}

  /// `yielded` and `carried` are the variables that the enclosing branch and loop pass on.
  void rename(ir::Block& block, const Variables& yielded, const Variables& carried) {
    for (Op& op : block.ops) {
      for (Value& operand : op.operands)
        if (operand && current_[operand]) operand = current_[operand];
      if (is_assignment(op)) current_[op.result()] = op.operands[0];
      if (op.code == Opcode::Yield) append_values(yielded, op.operands);
      if (op.code == Opcode::Continue || op.code == Opcode::Break) append_values(carried, op.operands);
      if (!op.regions.empty()) rename_regions(op, carried);
    }
    std::erase_if(block.ops, is_assignment);
  }

 private:
  /// The variables that were declared before `op` and are assigned inside it.
  Variables changed_by(const Op& op) const {
    std::set<Value> changed;
    for (const ir::Block& region : op.regions)
      ir::walk(region, [&](const Op& inner) {
        if (is_assignment(inner) && current_[inner.result()]) changed.insert(inner.result());
      });
    return {changed.begin(), changed.end()};
  }

  void append_values(const Variables& variables, std::vector<Value>& values) const {
    for (const Value variable : variables) values.push_back(current_[variable]);
  }

  void give_new_values(const Variables& variables, std::vector<Value>& values) {
    for (const Value variable : variables)
      values.push_back(current_[variable] = function_.new_value(function_.type(variable)));
  }

  void rename_regions(Op& op, const Variables& carried) {
    const Variables changed = changed_by(op);
    if (op.is_loop()) {
      append_values(changed, op.operands);
      give_new_values(changed, op.regions[0].arguments);
      rename(op.regions[0], {}, changed);
    } else {
      std::vector<Value> before;
      append_values(changed, before);
      for (ir::Block& region : op.regions) {
        for (size_t i = 0; i < changed.size(); ++i) current_[changed[i]] = before[i];
        rename(region, changed, carried);
      }
    }
    give_new_values(changed, op.results);
  }

  ir::Function& function_;
  ir::ValueMap<Value> current_;  ///< The current value of each variable, once it is declared.
};

}  // namespace

void construct_ssa(ir::Function& function) { Renamer(function).rename(function.body, {}, {}); }

}  // namespace anytile::transform
