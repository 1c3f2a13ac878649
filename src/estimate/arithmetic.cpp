#include "estimate/arithmetic.h"

namespace anytile::estimate {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;

/// The lengths of the usual paths through CUDA's functions.
Instructions in_f32(const Op& op) {
  const bool is_one_instruction = op.attrs.has(Attr::Text);
  const bool is_approximate = op.attrs.get<ir::Rounding>(Attr::Rounding) == ir::Rounding::Approx;
  switch (op.code) {
    case Opcode::NegF:
    case Opcode::AbsF: return {};  // They modify another's operand.
    case Opcode::AddF:
    case Opcode::SubF:
    case Opcode::MulF:
    case Opcode::Fma:
    case Opcode::MaxF:
    case Opcode::MinF: return {1};
    case Opcode::Ceil:
    case Opcode::Floor: return {1, 1};
    case Opcode::DivF:
    case Opcode::Sqrt: return {is_one_instruction ? 3.0 : 10.0, 1};
    case Opcode::Exp2:
    case Opcode::Rsqrt: return {is_one_instruction ? 1.0 : 4.0, 1};
    case Opcode::Exp: return {is_approximate ? 3.0 : 8.0, 1};
    case Opcode::Tanh: return is_one_instruction ? Instructions{1, 1} : Instructions{16, 2};
    case Opcode::Pow: return {60, 2};
    default: return {25, 1};
  }
}

Instructions of_conversion(const ir::Function& program, const Op& op) {
  const Scalar from = program.type(op.operands[0]).scalar(), to = program.type(op.result()).scalar();
  const auto is_done_by_hand = [](Scalar scalar) {
    return ir::is_float(scalar) && ir::byte_size(scalar) == 1;
  };
  if (op.code != Opcode::FToF && op.code != Opcode::FToI && op.code != Opcode::IToF)
    return {op.code == Opcode::ExtI ? 1.0 : 0.0};
  if (is_done_by_hand(from) || is_done_by_hand(to)) return {is_done_by_hand(to) ? 14.0 : 7.0};
  const double steps =
      (ir::byte_size(from) == 2 && ir::is_float(from)) + (ir::byte_size(to) == 2 && ir::is_float(to));
  return op.code == Opcode::FToF ? Instructions{std::max(steps, 1.0)} : Instructions{steps + 1, 1};
}

Instructions of_integers(const analysis::Dataflow& program, const Op& op) {
  const ir::Element element = program.function().type(op.operands[0]).element;
  const double words = element.bytes() == 8 ? 2 : 1;
  if (op.code != Opcode::DivI && op.code != Opcode::RemI) return {words};
  const std::optional<uint64_t> divisor = program.splat(op.operands[1]);
  return !divisor ? Instructions{18 * words, 3}
                  : Instructions{(std::has_single_bit(*divisor) ? 1 : 3) * words};
}

}  // namespace

Instructions instructions_of(const analysis::Dataflow& program, const Op& op, const GpuModel& gpu) {
  if (op.code == Opcode::Packed || op.code == Opcode::PackPair || op.code == Opcode::MapBits) return {1};
  if (!op.is_elementwise() || op.code == Opcode::Assume) return {};
  if (op.family() == ir::Family::Convert) return of_conversion(program.function(), op);
  if (op.family() != ir::Family::Float) return of_integers(program, op);
  const Instructions plain = in_f32(op);
  const Scalar scalar = program.function().type(op.result()).scalar();
  if (scalar == Scalar::F64) return {plain.all * gpu.f64_slowdown * (plain.special > 0 ? 3 : 1)};
  // Narrower numbers are widened, and the result is rounded.
  return {plain.all + (scalar == Scalar::F32 || op.attrs.has(Attr::Text) ? 0 : 2), plain.special};
}

}  // namespace anytile::estimate
