#include "check/tolerance.h"

#include "support/support.h"

namespace anytile::check {
namespace {

using ir::Attr;
using ir::Family;
using ir::Opcode;
using ir::Scalar;

constexpr double kFp8AdderPrecision = 0x1p-13;
/// The largest errors that the C library, CUDA or OpenCL documents: for any function, and for a GPU's
/// approximate ones.
constexpr double kLibraryUlps = 16, kApproximateUlps = 4096;
/// PTX allows tanh.approx a relative error of 2^-11.
constexpr double kApproximateTanhUlps = 8192;

double smallest_normal(Scalar scalar) { return std::ldexp(1.0, ir::format_of(scalar).lowest_exponent()); }

/// The allowed error in ULPs, which are those of f32 for a narrower type. Zero if the result is correctly
/// rounded.
double ulps_allowed(const ir::Op& op, Scalar scalar, bool is_opencl) {
  const auto mode = op.attrs.get<ir::Rounding>(Attr::Rounding);
  switch (op.code) {
    case Opcode::DivF:
    case Opcode::Sqrt: return mode == ir::Rounding::Approx || mode == ir::Rounding::Full ? 3 : 0;
    case Opcode::Exp:
    case Opcode::Exp2:
    case Opcode::Log:
    case Opcode::Log2:
    case Opcode::Rsqrt:
    case Opcode::Sin:
    case Opcode::Cos:
    case Opcode::Tanh:
      if (mode == ir::Rounding::Approx)
        return op.code == Opcode::Tanh ? kApproximateTanhUlps : kApproximateUlps;
      return scalar == Scalar::F64 ? kLibraryUlps : is_opencl ? 5 : 2;
    case Opcode::Tan:
    case Opcode::Sinh:
    case Opcode::Cosh:
    case Opcode::Erf:
    case Opcode::Erfc:
    case Opcode::Atan2:
    case Opcode::Pow:
    case Opcode::PowI: return kLibraryUlps;
    default: return 0;
  }
}

/// Whether the extremes of the result need not lie at the extremes of the operands.
bool may_jump(const ir::Arithmetic& op, const std::array<uint64_t, 3>& bits,
              const std::array<double, 3>& errors) {
  const auto number = [&](size_t k) { return ir::decode_float(op.first, bits[k]); };
  switch (op.code) {
    case Opcode::CmpF: return distance(op.first, bits[0], bits[1]) <= errors[0] + errors[1];
    case Opcode::DivF: return std::fabs(number(1)) <= errors[1];
    case Opcode::FToI: return op.result == Scalar::I1 && std::fabs(number(0)) <= errors[0];
    case Opcode::Atan2: return std::fabs(number(0)) <= errors[0] && number(1) <= errors[1];
    case Opcode::Tan: return std::fabs(std::cos(number(0))) <= errors[0];
    case Opcode::Sin:
    case Opcode::Cos: return errors[0] > 1;
    case Opcode::Bitcast:
    case Opcode::RemF: return true;
    default: return false;
  }
}

/// How far the operands' errors can move an element, found by trying the ends of their ranges. Rounding is
/// monotonic, so this covers it too. An integer is either exact or unknown.
double passed_on(const ir::Arithmetic& op, Operands operands, size_t i, uint64_t result) {
  std::array<uint64_t, 3> bits{};
  std::array<double, 3> errors{};
  size_t inexact = 0;
  for (size_t k = 0; k < operands.size(); ++k) {
    bits[k] = operands[k]->at(i);
    errors[k] = operands[k]->shadow(i).error;
    inexact |= static_cast<size_t>(errors[k] > 0) << k;
  }
  if (inexact == 0) return 0;
  if (op.family == Family::Select) {
    if (errors[0] == 0) return errors[bits[0] ? 1 : 2];
    const double gap = distance(op.result, bits[1], bits[2]) + std::max(errors[1], errors[2]);
    return gap > 0 && !ir::is_float(op.result) ? INFINITY : gap;
  }
  if (op.code == Opcode::AndI || op.code == Opcode::OrI)
    for (const size_t k : {0, 1})
      if (errors[k] == 0 && bits[k] == (op.code == Opcode::AndI ? 0 : op.result_mask)) return 0;
  // Comparing an element with itself tests for NaN, as reductions such as argmax do. A finite error cannot
  // change that.
  if (op.code == Opcode::CmpF && operands[0] == operands[1] && std::isfinite(errors[0])) return 0;
  if (std::isinf(std::ranges::max(errors)) || may_jump(op, bits, errors)) return INFINITY;
  double farthest = 0;
  for (size_t corner = 0; corner < 8; ++corner) {
    if ((corner & ~inexact) != 0) continue;
    std::array<uint64_t, 3> moved = bits;
    for (size_t k = 0; k < 3; ++k)
      if (errors[k] > 0)
        moved[k] = ir::encode_float(
            op.first, ir::decode_float(op.first, bits[k]) + (corner >> k & 1 ? errors[k] : -errors[k]));
    farthest = std::max(farthest, distance(op.result, op(moved), result));
  }
  return farthest > 0 && !ir::is_float(op.result) ? INFINITY : farthest;
}

bool rounds(const ir::Op& op) {
  return op.family() == Family::Float && op.code != Opcode::MaxF && op.code != Opcode::MinF &&
         op.code != Opcode::AbsF && op.code != Opcode::NegF;
}

}  // namespace

double distance(Scalar scalar, uint64_t a, uint64_t b) {
  if (a == b) return 0;
  if (!ir::is_float(scalar)) return std::fabs(static_cast<double>(sign_extend(a - b, ir::bit_width(scalar))));
  const double x = ir::decode_float(scalar, a), y = ir::decode_float(scalar, b);
  return std::isnan(x) && std::isnan(y) ? 0 : nan_as_infinity(std::fabs(x - y));
}

double precision_of(Scalar scalar) {
  return 1.0 / static_cast<double>(uint64_t{1} << ir::format_of(scalar).fraction_bits);
}

double precision_of_mma(Scalar operand, Scalar accumulator) {
  return std::max(precision_of(accumulator), ir::bit_width(operand) <= 8 ? kFp8AdderPrecision : 0);
}

double error_of_sum(const Terms& terms, double adder, Scalar sum) {
  if (terms.count < 2 || (terms.are_integers && terms.magnitude * std::max(adder, precision_of(sum)) <= 1))
    return 0;
  return nan_as_infinity((static_cast<double>(terms.count) * adder + precision_of(sum)) *
                         (terms.magnitude + smallest_normal(sum)));
}

void bound_elementwise(const ir::Op& op, const ir::Arithmetic& arithmetic, Operands operands, bool is_opencl,
                       Tile& result) {
  const Scalar scalar = arithmetic.result;
  const double ulps = ulps_allowed(op, scalar, is_opencl);
  if (ulps == 0 && !any_shadows(operands)) return;
  // The last term is the rounding of check's own result, and of the rival's to a narrower type.
  const double relative =
      ulps * std::min(precision_of(scalar), precision_of(Scalar::F32)) + precision_of(scalar);
  const double least = ulps == 0 ? 0 : smallest_normal(scalar);
  for (size_t i = 0; i < result.size(); ++i) {
    double error = passed_on(arithmetic, operands, i, result.bits[i]);
    if (const double size = ulps > 0 ? std::fabs(ir::decode_float(scalar, result.bits[i])) : NAN;
        std::isfinite(size))
      error += relative * (size + error + least) + (arithmetic.flushes ? least : 0);
    if (error > 0) result.own_shadow(i).error = error;
  }
}

void bound_fold(const ir::Function& function, const ir::Op& op, const Tile& terms, ir::Value value,
                Tile& result) {
  bool is_rounded = false;
  ir::walk(op.body(), [&](const ir::Op& inner) { is_rounded |= rounds(inner); });
  if (!is_rounded) return;
  const ir::Op* sole = ir::sole_combiner(op);
  const Opcode code = sole ? sole->code : Opcode::Yield;
  if (code != Opcode::AddF && code != Opcode::MulF) {
    for (size_t i = 0; i < result.size(); ++i) result.own_shadow(i).error = INFINITY;
    return;
  }
  const Scalar scalar = function.type(value).scalar();
  const ir::Shape& shape = function.type(op.operands[0]).shape;
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  const int64_t length = shape[axis], stride = ir::row_major_strides(shape)[axis];
  const bool is_scan = op.code == Opcode::Scan, is_reversed = op.attrs.flag(Attr::Reverse);
  // Other backends add 16-bit floats in f32, while `check` adds them pairwise in their own type.
  const double own = precision_of(scalar),
               adder =
                   is_scan || own <= precision_of(Scalar::F32)
                       ? own
                       : precision_of(Scalar::F32) + own * exponent_of(length) / static_cast<double>(length);
  for (int64_t line = 0; line < std::ssize(terms) / length; ++line) {
    Terms seen;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t i =
          line / stride * length * stride + line % stride + stride * (is_reversed ? length - 1 - step : step);
      seen.add(ir::decode_float(scalar, terms.bits[i]), terms.shadow(i).error);
      if (!is_scan && step + 1 < length) continue;
      const int64_t place = is_scan ? i : line;
      Shadow& shadow = result.own_shadow(place);
      const double size = std::fabs(ir::decode_float(scalar, result.bits[place])) + shadow.error;
      shadow.error += code == Opcode::AddF ? error_of_sum(seen, adder, scalar)
                                           : error_of_sum({seen.count, size, seen.are_integers}, own, scalar);
    }
  }
}

}  // namespace anytile::check
