#include "gpu/transform/work_trend.h"

#include "analysis/dataflow.h"
#include "gpu/ir/schedule.h"

namespace anytile::gpu {
namespace {

/// The ways in which a number may go as the tile block's coordinates rise.
using Trend = uint8_t;
constexpr Trend kRises = 1, kFalls = 2;

Trend opposite(Trend trend) { return (trend & kRises ? kFalls : 0) | (trend & kFalls ? kRises : 0); }

/// This only orders tile blocks, so it takes factors and divisors that it does not know to be positive.
Trend trend_of(const analysis::Dataflow& dataflow, const ir::ValueMap<Trend>& trends, const Op& op) {
  Trend any = 0;
  for (const Value operand : op.operands) any |= operand ? trends[operand] : 0;
  const auto is_negative = [&](Value value) {
    return sign_extend(dataflow.splat(value).value_or(0),
                       ir::bit_width(dataflow.function().type(value).scalar())) < 0;
  };
  switch (op.code) {
    case Opcode::BlockId: return kRises;
    case Opcode::NegI: return opposite(any);
    case Opcode::SubI:
    case Opcode::DivI: return trends[op.operands[0]] | opposite(trends[op.operands[1]]);
    case Opcode::MulI: return std::ranges::any_of(op.operands, is_negative) ? opposite(any) : any;
    case Opcode::AddI:
    case Opcode::MinI:
    case Opcode::MaxI:
    case Opcode::ExtI:
    case Opcode::TruncI:
    case Opcode::Assume:
    case Opcode::Reshape:
    case Opcode::Broadcast: return any;
    default: return any != 0 ? kRises | kFalls : 0;
  }
}

}  // namespace

bool work_falls_with_block_id(const ir::Function& kernel) {
  const analysis::Dataflow dataflow(kernel);
  ir::ValueMap<Trend> trends(kernel);
  Trend of_work = 0;
  ir::walk(kernel.body, [&](const Op& op) {
    for (const Value result : op.results) trends[result] = trend_of(dataflow, trends, op);
    if (op.code == Opcode::For) of_work |= trends[op.operands[1]] | opposite(trends[op.operands[0]]);
  });
  return of_work == kFalls;
}

}  // namespace anytile::gpu
