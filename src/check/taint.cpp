#include "check/taint.h"

#include <cmath>

#include "support/support.h"

namespace anytile::check {
namespace {

using ir::Family;
using ir::Opcode;

/// The taint that one operand passes to the result. `sound_other` is the other operand of two, if it is
/// untainted.
Taint passed_on(const ir::Arithmetic& op, const Shadow& from, std::optional<uint64_t> sound_other,
                uint64_t result) {
  const Taint taint = from.taint;
  // The other operand alone may decide the result. That never holds for floats, since unspecified padding may
  // be NaN.
  if (sound_other == 0 && (op.code == Opcode::AndI || op.code == Opcode::MulI)) return Taint::None;
  if (sound_other == op.result_mask && op.code == Opcode::OrI) return Taint::None;
  if (taint == Taint::NotFinite) {
    // A kernel that compares or clamps a NaN or an infinity has handled it.
    const bool is_clamped = (op.code == Opcode::MaxF || op.code == Opcode::MinF) &&
                            std::isfinite(ir::decode_float(op.result, result));
    return op.family == Family::Compare || is_clamped ? Taint::None : taint;
  }
  if (taint > Taint::Wrapped) return taint;
  const bool is_signed = taint == Taint::Wrapped || op.is_signed;
  switch (op.code) {
    case Opcode::IToF:
    case Opcode::MulHiI: return Taint::None;
    case Opcode::Bitcast: return ir::is_float(op.result) ? Taint::None : taint;
    // Low bits are right in spite of an overflow.
    case Opcode::AndI:
      return op.first_width > 1 && sound_other && sign_extend(*sound_other, op.first_width) >= 0 ? Taint::None
                                                                                                 : taint;
    case Opcode::TruncI: return Taint::None;
    // These operations tell whether the integer is signed. An unsigned one is meant to wrap.
    case Opcode::ExtI:
    case Opcode::DivI:
    case Opcode::RemI:
    case Opcode::ShrI:
    case Opcode::MaxI:
    case Opcode::MinI: return is_signed ? Taint::Wrapped : Taint::None;
    case Opcode::CmpI: return is_signed && from.mixing != Mixing::Mixed ? Taint::Miscompared : Taint::None;
    default: return taint;
  }
}

Mixing mixing_after(const ir::Arithmetic& op, Mixing mixing, std::optional<uint64_t> sound_other) {
  // All ones would be ~x.
  const bool is_hash_step = op.code == Opcode::XorI && sound_other != op.result_mask;
  const bool moves_bits =
      mixing == Mixing::Shifted && contains(std::array{Opcode::ShrI, Opcode::AndI, Opcode::OrI}, op.code);
  return is_hash_step || moves_bits ? Mixing::Mixed : mixing;
}

/// Whether a select only corrects the sign of an integer that overflowed, as Python's % does.
bool corrects_sign(Operands operands, size_t i) {
  return std::ranges::all_of(operands, [&](const Tile* operand) { return operand->shadow(i).overflowed(); });
}

bool adds_infinity(const ir::Arithmetic& op, Operands operands, size_t i) {
  if (op.code != Opcode::AddF && op.code != Opcode::SubF && op.code != Opcode::Fma) return false;
  return std::ranges::any_of(operands.subspan(op.code == Opcode::Fma ? 2 : 0), [&](const Tile* term) {
    return !term->shadow(i).is_tainted() && std::isinf(ir::decode_float(op.first, term->at(i)));
  });
}

template <typename IsAtFault>
void taint_where(Taint taint, Operands operands, ir::Value value, Tile& result, Causes& causes,
                 const IsAtFault& is_at_fault, Mixing mixing = Mixing::None) {
  bool is_first = true;
  for (size_t i = 0; i < result.size(); ++i) {
    if (!is_at_fault(i) || result.shadow(i).taint >= taint) continue;
    result.own_shadow(i).take_taint(Shadow{.source = value.id, .taint = taint, .mixing = mixing});
    if (!std::exchange(is_first, false)) continue;
    Cause& cause = causes[value.id] = {i, {}, result.bits[i]};
    for (size_t k = 0; k < std::min(operands.size(), cause.operands.size()); ++k)
      cause.operands[k] = operands[k]->at(i);
  }
}

/// 0 for a finite number, 1 for an infinity and 2 for NaN.
int severity(ir::Scalar scalar, uint64_t bits) {
  const double number = ir::is_float(scalar) ? ir::decode_float(scalar, bits) : 0;
  return std::isnan(number) ? 2 : std::isinf(number);
}

std::string_view symbol_of(Opcode code) {
  switch (code) {
    case Opcode::AddI:
    case Opcode::AddF: return "+";
    case Opcode::SubI:
    case Opcode::SubF: return "-";
    case Opcode::MulI:
    case Opcode::MulF: return "*";
    case Opcode::DivI:
    case Opcode::DivF: return "/";
    case Opcode::RemI:
    case Opcode::RemF: return "%";
    case Opcode::ShlI: return "<<";
    default: return "";
  }
}

}  // namespace

void inherit(const ir::Arithmetic& op, Operands operands, Tile& result) {
  if (!any_shadows(operands)) return;
  const bool moves_nibbles = op.code == Opcode::Offset && op.first_width == 4;
  bool any = false;
  result.shadows.resize(result.size());
  for (size_t i = 0; i < result.size(); ++i) {
    const size_t chosen = op.code != Opcode::Select ? 0 : operands[0]->at(i) ? 1 : 2;
    const Shadow main = operands[chosen]->shadow(i);
    Shadow shadow{.origin = main.origin, .is_high_half = main.is_high_half && op.family != Family::Convert};
    Mixing mixing = Mixing::None;
    for (size_t k = 0; k < operands.size(); ++k) {
      Shadow from = operands[k]->shadow(i);
      if (!from.is_tainted()) continue;
      if (op.code == Opcode::Select && k != chosen && (k != 0 || corrects_sign(operands, i))) continue;
      const Tile* other = operands.size() == 2 ? operands[1 - k] : nullptr;
      const std::optional<uint64_t> sound_other =
          other && !other->shadow(i).is_tainted() ? std::optional(other->at(i)) : std::nullopt;
      from.taint = passed_on(op, from, sound_other, result.bits[i]);
      if (!from.is_tainted()) continue;
      shadow.take_taint(from);
      mixing = std::max(mixing, mixing_after(op, from.mixing, sound_other));
    }
    shadow.mixing = mixing;
    if (shadow.taint == Taint::Padding && adds_infinity(op, operands, i)) shadow.taint = Taint::Drowned;
    if (moves_nibbles) {
      const auto halves =
          static_cast<uint64_t>(sign_extend(operands[1]->at(i), op.last_width)) + shadow.is_high_half;
      result.bits[i] = operands[0]->at(i) + (static_cast<int64_t>(halves) >> 1);
      shadow.is_high_half = (halves & 1) != 0;
    }
    result.shadows[i] = shadow;
    any |= shadow.is_tainted() || shadow.origin != 0;
  }
  if (!any) result.shadows.clear();
}

void taint_integers(const ir::Arithmetic& op, Operands operands, ir::Value value, Tile& result,
                    Causes& causes) {
  __extension__ using Wide = __int128;
  const int width = ir::bit_width(op.result);
  const auto overflows_unless = [&](const auto& exact, Mixing mixing = Mixing::None) {
    if (width == 1) return;
    taint_where(
        Taint::Overflowed, operands, value, result, causes,
        [&](size_t i) {
          return exact(Wide{sign_extend(operands.front()->at(i), op.first_width)},
                       sign_extend(operands.back()->at(i), op.last_width)) !=
                 sign_extend(result.bits[i], width);
        },
        mixing);
  };
  switch (op.code) {
    case Opcode::AddI: return overflows_unless([](Wide a, int64_t b) { return a + b; });
    case Opcode::SubI: return overflows_unless([](Wide a, int64_t b) { return a - b; });
    case Opcode::MulI: return overflows_unless([](Wide a, int64_t b) { return a * b; });
    case Opcode::ShlI:
      return overflows_unless([](Wide a, int64_t b) { return a << std::min<uint64_t>(b, 64); },
                              Mixing::Shifted);
    case Opcode::NegI: return overflows_unless([](Wide a, int64_t) { return -a; });
    case Opcode::AbsI: return overflows_unless([](Wide a, int64_t) { return a < 0 ? -a : a; });
    // Narrowing to 8 or 16 bits is taken to unpack a word on purpose, and narrowing to 32 bits to make an
    // index.
    case Opcode::TruncI:
      return overflows_unless([](Wide a, int64_t) { return a; }, width < 32 ? Mixing::Mixed : Mixing::None);
    case Opcode::DivI:
      // Only the least integer over -1 overflows.
      if (op.is_signed)
        taint_where(Taint::Wrapped, operands, value, result, causes, [&](size_t i) {
          return width > 1 && operands[0]->at(i) == uint64_t{1} << (width - 1) &&
                 operands[1]->at(i) == op.result_mask;
        });
      [[fallthrough]];
    case Opcode::RemI:
      return taint_where(Taint::DividedByZero, operands, value, result, causes,
                         [&](size_t i) { return operands[1]->at(i) == 0; });
    default: return;
  }
}

void taint_not_finite(const ir::Function& function, const ir::Op& op, Operands operands, Tile& result,
                      Causes& causes) {
  const ir::Type& type = function.type(op.result());
  if (!type.element.is_float() || op.code == Opcode::Bitcast) return;
  const auto worst_among = [&](size_t first, size_t count) {
    int worst = 0;
    for (size_t k = 0; k < operands.size(); ++k)
      for (size_t i = first; i < first + std::min(count, operands[k]->size()); ++i)
        worst = std::max(worst, severity(function.type(op.operands[k]).scalar(), operands[k]->at(i)));
    return worst;
  };
  const int worst_of_all = op.is_elementwise() ? 0 : worst_among(0, ir::kMaxTileElements);
  taint_where(Taint::NotFinite, operands, op.result(), result, causes, [&](size_t i) {
    const int own = severity(type.scalar(), result.bits[i]);
    return own > 0 && own > (op.is_elementwise() ? worst_among(i, 1) : worst_of_all);
  });
}

std::string describe(const ir::Function& function, const ir::Op& op, const Cause& cause) {
  const ir::Element element = function.type(op.result()).element;
  const std::string result = to_string(element, cause.result);
  if (!op.is_elementwise()) return fmt::format("the MMA gives {} in {}", result, ir::name_of(element.scalar));
  std::vector<std::string> operands;
  for (const ir::Value operand : op.operands)
    operands.push_back(to_string(function.type(operand).element, cause.operands[operands.size()]));
  const std::string_view symbol = symbol_of(op.code);
  std::string expression = op.family() == Family::Convert ? operands[0]
                           : symbol.empty() ? fmt::format("{}({})", op.name(), fmt::join(operands, ", "))
                                            : fmt::format("{} {} {}", operands[0], symbol, operands[1]);
  if ((op.code == Opcode::DivI || op.code == Opcode::RemI) && cause.operands[1] == 0) return expression;
  return fmt::format("{} {} {} in {}", expression, element.is_float() ? "gives" : "wraps to", result,
                     ir::name_of(element.scalar));
}

}  // namespace anytile::check
