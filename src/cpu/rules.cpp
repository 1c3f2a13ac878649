#include "cpu/rules.h"

#include <algorithm>

#include "cpu/loops.h"
#include "cpu/transposes.h"
#include "cpu/vector_run.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

/// An element that costs this much is cheaper to store and load than to rematerialise.
constexpr int kWorthStoring = 4;

}  // namespace

/// Index arithmetic counts as free: contiguous accesses evaluate it once for a whole run.
int Rules::cost_of(const Op& op) const {
  switch (op.code) {
    case Opcode::AddF:
    case Opcode::SubF:
    case Opcode::MulF:
    case Opcode::Fma:
    case Opcode::NegF:
    case Opcode::AbsF: return 1;
    case Opcode::FToF:
    case Opcode::FToI:
    case Opcode::IToF: return 2;
    case Opcode::DivI:
    case Opcode::RemI: return context_.segments.only_addresses(op) ? 0 : kWorthStoring;
    case Opcode::PowI: return kWorthStoring;
    default: return op.family() == ir::Family::Float ? kWorthStoring : 0;
  }
}

bool Rules::is_reused(Value value) const {
  const analysis::Dataflow& dataflow = context_.dataflow;
  const std::vector<const Op*>& users = dataflow.users(value);
  if (users.empty()) return false;
  const bool has_one_user = std::ranges::count(users, users[0]) == std::ssize(users);
  return !has_one_user || users[0]->code == Opcode::Broadcast ||
         dataflow.loop_depth(dataflow.block_of(*users[0])) > dataflow.loop_depth(dataflow.block_of(value));
}

/// Whether `op` widens an f16, which is quick only in explicit vectors. What follows it may not have those.
bool Rules::widens_for_plain_loops(const Op& op) const {
  const ir::Type& to = context_.type(op.result());
  const size_t last = last_axis(to.shape);
  return op.code == Opcode::FToF && to.scalar() == ir::Scalar::F32 &&
         context_.type(op.operands[0]).scalar() == ir::Scalar::F16 && context_.target.has_avx() &&
         to.shape[last] >= context_.lanes() && context_.tiles.fastest_axis(op.operands[0]) == last &&
         !VectorRun::computes_all_uses(context_, op.result());
}

void Rules::lower(const Op& op) {
  const Value result = op.result();
  Tiles& tiles = context_.tiles;
  if (context_.out.is_scalar(result))
    return context_.out.define_scalar(
        result, tiles.compute_element(op, Coordinates(context_.type(result).rank(), "0")));
  int cost = cost_of(op);
  for (const Value operand : op.operands)
    cost += op.code == Opcode::Broadcast || tiles.buffer(operand) ? 0 : costs_[operand];
  costs_[result] = std::min(cost, kWorthStoring);
  tiles.add_rule(op);
  settle_order(context_, result);
  if (tiles.buffer(result) || !(widens_for_plain_loops(op) || (cost >= kWorthStoring && is_reused(result))))
    return;
  Buffer buffer = allocate_for(context_, result, tiles.fastest_axis(result));
  fill(context_, buffer, result);
  tiles.bind(result, std::move(buffer));
}

void lower_cat(Context& context, const Op& op) {
  const ir::Type& result = context.type(op.result());
  const ir::Shape& half = context.type(op.operands[0]).shape;
  const auto axis = op.attrs.get<size_t>(ir::Attr::Axis);
  Buffer buffer = context.tiles.allocate(result.element, result.shape);
  const std::array<Buffer, 2> halves{
      Buffer{buffer.pointer, buffer.strides},
      Buffer{fmt::format("({} + {} * {})", buffer.pointer, half[axis], buffer.strides[axis]),
             buffer.strides}};
  if (half[axis] == 1 && buffer.strides[axis] == "1") {
    // The C compiler vectorises an interleaving only if one loop writes both.
    context.out.nest([&] {
      for_each(context, {half}, [&](Coordinates at) {
        const std::array elements{context.tiles.element(op.operands[0], at),
                                  context.tiles.element(op.operands[1], at)};
        for (const size_t i : {0, 1}) {
          at[axis] = std::to_string(i);
          context.out.emit("{} = {};", buffer.at(at), elements[i]);
        }
      });
    });
  } else {
    for (const size_t i : {0, 1}) fill(context, halves[i], op.operands[i]);
  }
  context.tiles.bind(op.result(), std::move(buffer));
}

}  // namespace anytile::codegen::cpu
