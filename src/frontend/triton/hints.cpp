#include "frontend/triton/hints.h"

#include "analysis/index_facts.h"
#include "analysis/index_rules.h"
#include "transform/editor.h"
#include "transform/front_end.h"

namespace anytile::triton {
namespace {

/// The widest vector, in bytes or in elements of one byte.
constexpr int64_t kWidestVector = 16;

bool is_unsettled(const ir::Op& op) { return op.code == Opcode::Assume && op.attrs.has(Attr::Every); }

}  // namespace

Value with_hint(transform::Rewriter& out, Value value, const Attributes& attributes, std::string_view key) {
  const auto found = attributes.find(key);
  const ir::Type type = out.type(value);
  if (found == attributes.end() || type.element.is_float()) return value;
  const Attribute& given = found->second;
  const auto divisor = [&](size_t axis) {
    const std::string& text =
        given.items.empty() ? given.text : given.items[std::min(axis, given.items.size() - 1)];
    return std::min(analysis::divisibility_of(integer_in(text)), kWidestVector);
  };
  // Triton takes loaded integers to be runs of one, unless it is told otherwise.
  const bool is_about_all = type.size() == 1 || (type.rank() == 1 && out.last().code == Opcode::LoadPtr &&
                                                 !attributes.contains("tt.contiguity"));
  if (is_about_all) return out.make(Opcode::Assume, {value}, type, {{Attr::DivisibleBy, divisor(0)}});
  // With runs of no length, these say nothing yet.
  for (size_t axis = 0; axis < type.rank(); ++axis)
    value = out.make(
        Opcode::Assume, {value}, type,
        {{Attr::DivisibleBy, divisor(axis)}, {Attr::Every, 0}, {Attr::Along, static_cast<int64_t>(axis)}});
  return value;
}

void settle_hints(ir::Function& kernel) {
  if (!transform::has_op(kernel.body, is_unsettled)) return;
  const analysis::IndexFacts facts(kernel);
  ir::walk(kernel.body, [&](ir::Op& op) {
    if (!is_unsettled(op)) return;
    const analysis::TileFacts& known = facts[op.operands[0]];
    const int64_t axis = op.attrs.get(Attr::Along), run = known.axes[axis].contiguity;
    const int64_t divisor = std::min(op.attrs.get(Attr::DivisibleBy), run * known.step);
    op.attrs = run > 1 && divisor > known.axes[axis].divisibility
                   ? ir::Attributes{{Attr::DivisibleBy, divisor}, {Attr::Every, run}, {Attr::Along, axis}}
                   : ir::Attributes{};
  });
  transform::construct_ssa(kernel);  // It removes those that now assume nothing.
}

}  // namespace anytile::triton
