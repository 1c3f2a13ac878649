#include "transform/editor.h"

#include <utility>

namespace anytile::transform {

using ir::Op;
using ir::Value;

Rewriter Editor::at(ir::Block& block, const Op& op) {
  Rewriter out(function_, block);
  out.stand_for(op);
  return out;
}

void Editor::apply() {
  apply(function_.body);
  ir::walk(function_.body, [&](Op& op) {
    for (Value& operand : op.operands)
      while (replacements_.contains(operand)) operand = replacements_[operand];
  });
}

void Editor::apply(ir::Block& block) {
  std::vector<Op> ops;
  const auto take = [&](std::map<const Op*, ir::Block>& added, const Op* place) {
    if (auto found = added.extract(place)) std::ranges::move(found.mapped().ops, std::back_inserter(ops));
  };
  for (Op& op : block.ops) {
    for (ir::Block& region : op.regions) apply(region);
    const Op* place = &op;
    take(before_, place);
    if (erased_.erase(&op) == 0) ops.push_back(std::move(op));
    take(after_, place);
  }
  block.ops = std::move(ops);
}

Value Cloner::operator[](Value value) const {
  const auto found = renamed_.find(value);
  return found == renamed_.end() ? value : found->second;
}

std::vector<Value> Cloner::operator[](std::span<const Value> values) const {
  std::vector<Value> renamed;
  for (const Value value : values) renamed.push_back((*this)[value]);
  return renamed;
}

void Cloner::bind(std::span<const Value> values, std::span<const Value> to) {
  for (size_t i = 0; i < values.size(); ++i) bind(values[i], to[i]);
}

Op Cloner::clone(Op op) {
  rename(op);
  return op;
}

void Cloner::define(std::vector<Value>& values) {
  for (Value& value : values) {
    const Value fresh = function_.new_value(function_.type(value));
    bind(std::exchange(value, fresh), fresh);
  }
}

void Cloner::rename(Op& op) {
  for (Value& value : op.operands) value = (*this)[value];
  for (ir::Block& region : op.regions) {
    define(region.arguments);
    for (Op& inner : region.ops) rename(inner);
  }
  define(op.results);
}

std::vector<ir::Type> types_of(const ir::Function& function, std::span<const Value> values) {
  std::vector<ir::Type> types;
  for (const Value value : values) types.push_back(function.type(value));
  return types;
}

}  // namespace anytile::transform
