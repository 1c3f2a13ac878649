// Constants, and operations that work element by element.
#include <charconv>

#include "frontend/triton/step.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

using ir::Rounding;

/// An operation that is one of anytile's, with these attributes.
struct Twin {
  Opcode code;
  ir::Attributes attrs = {};
  ir::Attributes in_f32 = {};  ///< Triton's fast forms, in place of the others.
};

const std::map<std::string_view, Twin>& twins() {
  const ir::Attributes is_signed = with(Attr::Signed, true), propagates = with(Attr::PropagateNaN, true),
                       approximate = with(Attr::Rounding, Rounding::Approx),
                       flushes = with(Attr::FlushToZero, true);
  const auto rounding = [](bool has_sign, Rounding mode) {
    return ir::Attributes{{Attr::Signed, has_sign}, {Attr::Rounding, static_cast<int64_t>(mode)}};
  };
  static const std::map<std::string_view, Twin> all{
      {"arith.addf", {Opcode::AddF}},
      {"arith.subf", {Opcode::SubF}},
      {"arith.mulf", {Opcode::MulF}},
      {"arith.divf", {Opcode::DivF, {}, with(Attr::Rounding, Rounding::Full)}},
      {"arith.remf", {Opcode::RemF}},
      {"arith.negf", {Opcode::NegF}},
      {"arith.maxnumf", {Opcode::MaxF}},
      {"arith.minnumf", {Opcode::MinF}},
      {"arith.maximumf", {Opcode::MaxF, propagates}},
      {"arith.minimumf", {Opcode::MinF, propagates}},
      {"tt.precise_divf", {Opcode::DivF}},
      {"tt.precise_sqrt", {Opcode::Sqrt}},
      {"math.absf", {Opcode::AbsF}},
      {"math.ceil", {Opcode::Ceil}},
      {"math.floor", {Opcode::Floor}},
      {"math.fma", {Opcode::Fma}},
      {"math.sqrt", {Opcode::Sqrt, {}, approximate}},
      {"math.rsqrt", {Opcode::Rsqrt, {}, flushes}},
      {"math.exp", {Opcode::Exp, {}, approximate}},
      {"math.exp2", {Opcode::Exp2, {}, flushes}},
      {"math.log", {Opcode::Log}},
      {"math.log2", {Opcode::Log2}},
      {"math.sin", {Opcode::Sin}},
      {"math.cos", {Opcode::Cos}},
      {"math.erf", {Opcode::Erf}},
      {"arith.addi", {Opcode::AddI}},
      {"arith.subi", {Opcode::SubI}},
      {"arith.muli", {Opcode::MulI}},
      {"arith.divsi", {Opcode::DivI, rounding(true, Rounding::Zero)}},
      {"arith.divui", {Opcode::DivI, rounding(false, Rounding::Zero)}},
      {"arith.ceildivsi", {Opcode::DivI, rounding(true, Rounding::Up)}},
      {"arith.floordivsi", {Opcode::DivI, rounding(true, Rounding::Down)}},
      {"arith.remsi", {Opcode::RemI, is_signed}},
      {"arith.remui", {Opcode::RemI}},
      {"arith.maxsi", {Opcode::MaxI, is_signed}},
      {"arith.maxui", {Opcode::MaxI}},
      {"arith.minsi", {Opcode::MinI, is_signed}},
      {"arith.minui", {Opcode::MinI}},
      {"arith.shli", {Opcode::ShlI}},
      {"arith.shrsi", {Opcode::ShrI, is_signed}},
      {"arith.shrui", {Opcode::ShrI}},
      {"arith.andi", {Opcode::AndI}},
      {"arith.ori", {Opcode::OrI}},
      {"arith.xori", {Opcode::XorI}},
      {"math.absi", {Opcode::AbsI}},
      {"tt.mulhiui", {Opcode::MulHiI}},
      {"tt.addptr", {Opcode::Offset}},
      {"arith.extsi", {Opcode::ExtI, is_signed}},
      {"arith.extui", {Opcode::ExtI}},
      {"arith.trunci", {Opcode::TruncI}},
      {"arith.extf", {Opcode::FToF}},
      {"arith.truncf", {Opcode::FToF}},
      {"arith.sitofp", {Opcode::IToF, is_signed}},
      {"arith.uitofp", {Opcode::IToF}},
      {"arith.fptosi", {Opcode::FToI, rounding(true, Rounding::IntegerToZero)}},
      {"arith.fptoui", {Opcode::FToI, rounding(false, Rounding::IntegerToZero)}},
      {"arith.bitcast", {Opcode::Bitcast}},
      {"tt.int_to_ptr", {Opcode::IntToPtr}},
      {"tt.ptr_to_int", {Opcode::PtrToInt}},
  };
  return all;
}

Value make_twin(const Step& step, const Twin& twin) {
  const ir::Type type = ir::info(twin.code).family == ir::Family::Convert ? step.named_type() : step.type(0);
  std::vector<Value> operands;
  for (size_t i = 0; i < ir::info(twin.code).single_operands(); ++i) operands.push_back(step[i]);
  return step.out.make(twin.code, operands, type,
                       type.scalar() == Scalar::F32 && !twin.in_f32.empty() ? twin.in_f32 : twin.attrs);
}

/// A float in hexadecimal is its bits.
int64_t bits_of(std::string_view text, Scalar scalar) {
  const auto read = [&](auto number, std::string_view digits, auto... base) {
    const auto [end, status] = std::from_chars(digits.begin(), digits.end(), number, base...);
    if (status != std::errc() || end != digits.end()) fail("has {:?} for a number", text);
    return number;
  };
  const uint64_t bits = text == "true" || text == "false" ? text == "true"
                        : text.starts_with("0x")          ? read(uint64_t{}, text.substr(2), 16)
                        : ir::is_float(scalar)            ? ir::encode_float(scalar, read(0.0, text))
                        : text.starts_with('-')           ? read(int64_t{}, text)
                                                          : read(uint64_t{}, text);
  return static_cast<int64_t>(bits & low_bits(ir::bit_width(scalar)));
}

Value make_constant(const Step& step) {
  if (step.op.words.size() != 1) fail("needs one value");
  const Attribute& given = step.op.words[0];
  const ir::Type type = step.op.types.empty() ? ir::Type::tile(Scalar::I1) : step.named_type();
  ir::Integers values;
  for (const std::string& item : given.items.empty() ? std::vector{given.text} : given.items)
    values.push_back(bits_of(item, type.scalar()));
  return step.out.make(Opcode::Constant, {}, type, {{Attr::Values, std::move(values)}});
}

Value make_comparison(const Step& step, Opcode code) {
  std::string_view word = step.op.word(0);
  const ir::Type type = ir::Type::tile(Scalar::I1, step.type(0).shape);
  const auto compare = [&](Value a, Value b, std::string_view predicate, bool flag) {
    ir::Attributes attrs = with(Attr::Predicate, choice_of(predicate, {"eq", "ne", "lt", "le", "gt", "ge"}));
    attrs.set(code == Opcode::CmpI ? Attr::Signed : Attr::Ordered, flag);
    return step.out.make(code, {a, b}, type, attrs);
  };
  if (word == "ord")
    return step.out.binary(Opcode::AndI, compare(step[0], step[0], "eq", true),
                           compare(step[1], step[1], "eq", true));
  if (word == "uno")
    return step.out.binary(Opcode::OrI, compare(step[0], step[0], "ne", false),
                           compare(step[1], step[1], "ne", false));
  return compare(step[0], step[1], word.substr(word.size() == 3),
                 word.starts_with('s') || word.starts_with('o'));
}

Values make_selection(const Step& step) {
  const Values &first = step.all_of(1), &second = step.all_of(2);
  if (first.size() != second.size()) fail("needs two values of one type");
  Values chosen;
  for (size_t i = 0; i < first.size(); ++i) {
    const ir::Type type = step.out.type(first[i]);
    const Value condition =
        step.type(0).rank() < type.rank() ? step.out.broadcast(step[0], type.shape) : step[0];
    chosen.push_back(step.out.make(Opcode::Select, {condition, first[i], second[i]}, type));
  }
  return chosen;
}

Value make_clamp(const Step& step) {
  const ir::Attributes attrs = with(Attr::PropagateNaN, step.op.attribute("propagateNan") == "all");
  const Value raised = step.out.make(Opcode::MaxF, {step[0], step[1]}, step.type(0), attrs);
  return step.out.make(Opcode::MinF, {raised, step[2]}, step.type(0), attrs);
}

}  // namespace

std::optional<std::vector<Values>> translate_arithmetic(const Step& step) {
  const std::string& name = step.op.name;
  if (const auto twin = twins().find(name); twin != twins().end()) return only(make_twin(step, twin->second));
  if (name == "arith.constant") return only(make_constant(step));
  if (name == "ub.poison") return only(placeholder(step.out, step.named_type()));
  if (name == "arith.cmpi") return only(make_comparison(step, Opcode::CmpI));
  if (name == "arith.cmpf") return only(make_comparison(step, Opcode::CmpF));
  if (name == "arith.select") return std::vector<Values>{make_selection(step)};
  if (name == "tt.clampf") return only(make_clamp(step));
  if (name == "tt.extern_elementwise") return only(translate_libdevice(step, step.op.attribute("symbol")));
  if (name == "tt.bitcast")
    return only(make_twin(step, {step.type(0).element.is_pointer ? Opcode::PtrToPtr : Opcode::Bitcast}));
  if (name == "tt.fp_to_fp")
    return only(make_twin(step, {Opcode::FToF, with(Attr::Rounding, step.op.attribute("rounding") == "rtz"
                                                                        ? Rounding::Zero
                                                                        : Rounding::NearestEven)}));
  return std::nullopt;
}

}  // namespace anytile::triton
