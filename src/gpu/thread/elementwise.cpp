// Element-wise operations on held tiles.
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {

using fmt::format;
using ir::Op;
using ir::Value;

constexpr int64_t kManyQuotients = 16;

bool ThreadLowering::divides_by_few_values(const Op& op, const Layout& layout) const {
  if (op.code != ir::Opcode::DivF || type(op.result()).scalar() != ir::Scalar::F32 ||
      op.attrs.flag(ir::Attr::FlushToZero) ||
      op.attrs.get<ir::Rounding>(ir::Attr::Rounding) == ir::Rounding::Approx ||
      op.rounding() != ir::Rounding::NearestEven)
    return false;
  return divisors_in_a_thread(op, layout) <= layout.register_count() / 4;
}

int64_t ThreadLowering::divisors_in_a_thread(const Op& op, const Layout& layout) const {
  const Op* divisor = dataflow().definition(op.operands[1]);
  if (!divisor || divisor->code != ir::Opcode::Broadcast) return layout.register_count();
  return layout.register_count() >>
         std::popcount(layout.registers.then(source_positions(function(), *divisor)).ignored());
}

/// Normalising a row divides many numbers by one. With that one's correctly rounded reciprocal, a product
/// and one correction give the correctly rounded quotient (Markstein), as long as no step leaves the normal
/// range. That is a third of the instructions of a division, and one branch for the whole tile.
void ThreadLowering::lower_shared_division(const Op& op, const Layout& layout) {
  const Expr least = fresh("least"), most = fresh("most"), is_tame = fresh("is_tame");
  const auto operands = [&](const Expr& r) {
    return format("{}, {}", element(op.operands[0], layout, r), element(op.operands[1], layout, r));
  };
  emit("u32 {} = ~0u; f32 {} = 0; bool {} = true;", least, most, is_tame);
  repeat(layout.register_count(), 1, [&](const Expr& r) {
    emit("at_note_division({}, &{}, &{}, &{});", operands(r), least, most, is_tame);
  });
  const Registers& quotients = fragments_[op.result()]
                                   .emplace(declare_fragment(name(op.result()), {ir::Scalar::F32}, layout))
                                   .registers;
  open(ScopeKind::Plain, format("if ({} & at_is_middling({}, {}))", is_tame, least, most));
  repeat(layout.register_count(), 1,
         [&](const Expr& r) { emit("{} = at_divide_by_reciprocal({});", quotients.at(r), operands(r)); });
  otherwise();
  if (divisors_in_a_thread(op, layout) == 1 && layout.register_count() >= kManyQuotients)
    divide_in_rolled_loop(op, layout, quotients);
  else
    repeat(layout.register_count(), 1,
           [&](const Expr& r) { emit("{} = at_divide_any({});", quotients.at(r), operands(r)); });
  close();
}

/// Unrolled, the divisions would be interleaved until they spill. A loop cannot index registers, so each
/// trip divides the first few and moves them to the back.
void ThreadLowering::divide_in_rolled_loop(const Op& op, const Layout& layout, const Registers& quotients) {
  constexpr int64_t kAtOnce = 4;
  const int64_t count = quotients.count;
  const Expr divisor = let("f32", "divisor", element(op.operands[1], layout, "0")), front = fresh("front");
  repeat(count, 1,
         [&](const Expr& r) { emit("{} = {};", quotients.at(r), element(op.operands[0], layout, r)); });
  open(ScopeKind::Rolled, format("for (u32 done = 0; done < {}; done += {})", count, kAtOnce));
  emit("f32 {}[{}];", front, kAtOnce);
  repeat(kAtOnce, 1,
         [&](const Expr& r) { emit("{}[{}] = at_divide_any({}, {});", front, r, quotients.at(r), divisor); });
  repeat(count - kAtOnce, 1, [&](const Expr& r) {
    emit("{} = {};", quotients.at(r), quotients.at(format("({} + {})", r, kAtOnce)));
  });
  repeat(kAtOnce, 1, [&](const Expr& r) {
    emit("{} = {}[{}];", quotients.at(format("({} + {})", r, count - kAtOnce)), front, r);
  });
  close();
}

/// One instruction rounds two f32 to a word of 16-bit floats.
void ThreadLowering::lower_narrowing_in_pairs(const Op& op, const Layout& layout) {
  const ir::Scalar scalar = type(op.result()).scalar();
  const Registers& words =
      fragments_[op.result()].emplace(declare_fragment(name(op.result()), {scalar}, layout, true)).registers;
  repeat(words.count, 1, [&](const Expr& word) {
    const auto half = [&](int i) {
      return element(op.operands[0], layout, format("({} * 2 + {})", word, i));
    };
    emit("{} = at_pair_{}({}, {});", words.at(word), ir::name_of(scalar), half(0), half(1));
  });
}

Expr ThreadLowering::compute_element(const Op& op, const Layout& layout, const Expr& r) {
  std::vector<Expr> operands;
  for (const Value operand : op.operands) operands.push_back(element(operand, layout, r));
  return elementwise(dialect(), function(), op, operands);
}

void ThreadLowering::lower_elementwise(const Op& op) {
  const Layout& layout = layouts_.tiles.at(op.result());
  for (const Value operand : op.operands) prepare(operand, layout);
  if (divides_by_few_values(op, layout)) return lower_shared_division(op, layout);
  if (op.code == ir::Opcode::FToF && op.rounding() == ir::Rounding::NearestEven &&
      layout.register_count() > 1 && type(op.operands[0]).scalar() == ir::Scalar::F32 &&
      type(op.result()).element.bytes() == 2)
    return lower_narrowing_in_pairs(op, layout);
  fragments_[op.result()] =
      fill_fragment(name(op.result()), type(op.result()).element, layout,
                    [&](const Layout& in, const Expr& r) { return compute_element(op, in, r); });
}

}  // namespace anytile::codegen::gpu
