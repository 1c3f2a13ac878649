#include "gpu/lower/instructions.h"

#include "support/support.h"

namespace anytile::gpu {
namespace {

using fmt::format;
using ir::Rounding;

std::string for_f32(const Op& op, bool is_ampere_or_later) {
  const auto mode = op.attrs.get<Rounding>(Attr::Rounding);
  const bool flushes = op.attrs.flag(Attr::FlushToZero);
  const std::string_view suffix = flushes ? ".ftz.f32" : ".f32";
  const std::string_view stem = op.name().substr(0, op.code == Opcode::Sqrt ? 4 : 3);
  const auto rounded = [&] {
    return flushes ? format("{}.r{}{}", stem, "nzmp"[number(op.rounding())], suffix) : "";
  };
  switch (op.code) {
    case Opcode::AddF:
    case Opcode::SubF:
    case Opcode::MulF:
    case Opcode::Fma: return rounded();
    case Opcode::DivF:
      if (mode == Rounding::Full) return format("div.full{}", suffix);
      [[fallthrough]];
    case Opcode::Sqrt: return mode == Rounding::Approx ? format("{}.approx{}", stem, suffix) : rounded();
    case Opcode::Exp2: return flushes ? "ex2.approx.ftz.f32" : "";
    case Opcode::Rsqrt: return flushes ? "rsqrt.approx.ftz.f32" : "";
    case Opcode::Tanh: return mode == Rounding::Approx ? "tanh.approx.f32" : "";
    case Opcode::MaxF:
    case Opcode::MinF:
      if (op.attrs.flag(Attr::PropagateNaN))
        return is_ampere_or_later ? format("{}.NaN{}", stem, suffix) : "";
      return flushes ? format("{}{}", stem, suffix) : "";
    default: return "";
  }
}

}  // namespace

std::string single_instruction(const Target& target, const Op& op, Scalar scalar) {
  if (target.dialect != Dialect::Cuda) return "";
  const bool is_ampere_or_later = target.matrix_unit != MatrixUnit::Turing;
  if (scalar == Scalar::F32) return for_f32(op, is_ampere_or_later);
  const bool has_fma = scalar == Scalar::F16 || (scalar == Scalar::BF16 && is_ampere_or_later);
  return has_fma && op.code == Opcode::Fma && op.rounding() == Rounding::NearestEven
             ? format("fma.rn.{}", ir::name_of(scalar))
             : "";
}

}  // namespace anytile::gpu
