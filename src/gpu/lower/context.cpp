#include "gpu/lower/context.h"

#include "gpu/lower/instructions.h"

namespace anytile::gpu {

Context::Context(const ir::Function& scheduled, const Target& machine, ir::Function& threads_program)
    : kernel(scheduled),
      target(machine),
      out(threads_program),
      threads(consumer_threads(scheduled)),
      thread(out.special(Special::Thread)),
      scalars(scheduled),
      fragments(scheduled) {}

Val Context::element(Value value, const Layout& layout, Val r) {
  if (is_scalar(type(value))) return scalars[value];
  if (const std::optional<Fragment>& fragment = fragments[value]) return fragment->at(layout, r);
  const Op& op = *kernel.dataflow.definition(value);
  const Scalar scalar = type(value).scalar();
  if (op.code == Opcode::Iota) return cast(position(layout, r), scalar);
  if (op.code == Opcode::Constant)
    return scalars[value] ? get(scalars[value], position(layout, r))
                          : out.constant(scalar, op.attrs.integers(Attr::Values)[0]);
  if (op.family() == ir::Family::Rearrange)
    return element(op.operands[0], layout.then(source_positions(kernel.function, op)), r);
  if (op.code == Opcode::ConvertLayout) return element(op.operands[0], layout, r);
  const std::tuple key(value, layout, r.value);
  const auto known = computed_.find(key);
  if (known != computed_.end() && out.is_visible(known->second)) return known->second;
  const Val computed = compute(op, layout, r);
  return computed_[key] = computed;
}

Elements Context::elements(Value value) {
  return [this, value](const Layout& layout, Val r) { return element(value, layout, r); };
}

Val Context::word(Value value, const Layout& layout, Val number) {
  const std::optional<Fragment>& fragment = fragments[value];
  if (fragment && fragment->packed && fragment->layout == layout) return get(fragment->registers, number);
  return pack_word(type(value).scalar(), layout, elements(value), number);
}

Val Context::compute(const Op& op, const Layout& layout, Val r) {
  std::vector<Val> operands;
  operands.reserve(op.operands.size());
  for (const Value operand : op.operands) operands.push_back(element(operand, layout, r));
  if (op.code == Opcode::Assume) return operands[0];
  ir::Attributes attrs = op.attrs;
  attrs.erase(Attr::Origin);
  if (std::string instruction = single_instruction(target, op, type(op.result()).scalar());
      !instruction.empty())
    attrs.set(Attr::Text, std::move(instruction));
  return out.pure(op.code, operands, ir::Type::tile(type(op.result()).element), attrs);
}

bool Context::has_no_fragment_behind(Value value) const {
  const Op* op = kernel.dataflow.definition(value);
  return !type(value).layout || (op && op->code == Opcode::ConvertLayout && !type(op->operands[0]).layout);
}

void Context::bind(Value value, const Fragment& fragment) {
  if (is_scalar(type(value)))
    scalars[value] = get(fragment.registers);
  else
    fragments[value] = fragment;
}

Val Context::dimension(analysis::Dimension dimension, Scalar scalar) {
  return dimension.value ? resize(scalars[dimension.value], scalar, true)
                         : out.constant(scalar, dimension.constant);
}

}  // namespace anytile::gpu
