#include "ir/support.h"
#include "passes/passes.h"

namespace anytile::passes {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Rounding;

[[noreturn]] void refuse(const ir::Location& location, std::string_view feature) {
  fail("{}: {} is not supported yet; rewrite the kernel without it, or run it with cuda.tile.launch",
       to_string(location), feature);
}

bool is_supported(Opcode code) {
  switch (code) {
    case Opcode::Insert:
    case Opcode::Pack:
    case Opcode::Unpack:
    case Opcode::MmaFScaled:
    case Opcode::MakeGatherScatterView:
    case Opcode::MakeStridedView:
    case Opcode::AtomicCas:
    case Opcode::AtomicRmw:
    case Opcode::AtomicReduceView:
    case Opcode::GetGlobal:
    case Opcode::IntToPtr: return false;
    default: return ir::info(code).family != ir::Family::Effect;
  }
}

bool is_supported(const ir::Op& op, Rounding rounding) {
  if (op.code == Opcode::DivI)
    return rounding == Rounding::Zero || rounding == Rounding::Down || rounding == Rounding::Up;
  if (op.code == Opcode::FToI) return rounding == Rounding::IntegerToZero || rounding == Rounding::Zero;
  return rounding == Rounding::NearestEven || rounding == Rounding::Approx || rounding == Rounding::Full;
}

void require_types(const ir::Function& function, const std::vector<ir::Value>& values,
                   const ir::Location& location) {
  for (const ir::Value value : values) {
    const ir::Scalar scalar = function.type(value).scalar();
    if (ir::is_float(scalar) ? !ir::is_ieee_float(scalar) : scalar == ir::Scalar::I4)
      refuse(location, fmt::format("the element type {}", ir::name_of(scalar)));
  }
}

}  // namespace

void require_supported(const ir::Function& function) {
  ir::walk(function.body, [&](const ir::Op& op) {
    if (!is_supported(op.code)) refuse(op.location, fmt::format("the operation '{}'", op.name()));
    require_types(function, op.results, op.location);
    const auto spelled = [&](Attr attr) {
      return fmt::format("'{}' with {}={}", op.name(), ir::info(attr).name,
                         ir::info(attr).enumerators[op.attrs.get(attr)]);
    };
    if (op.attrs.has(Attr::Rounding) && !is_supported(op, op.attrs.get<Rounding>(Attr::Rounding)))
      refuse(op.location, spelled(Attr::Rounding));
    if (op.attrs.get<ir::Semantics>(Attr::Semantics) != ir::Semantics::Weak)
      refuse(op.location, spelled(Attr::Semantics));
  });
  require_types(function, function.body.arguments, function.body.ops.front().location);
}

}  // namespace anytile::passes
