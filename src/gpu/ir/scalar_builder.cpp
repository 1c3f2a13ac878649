#include "gpu/ir/scalar_builder.h"

#include "ir/arithmetic.h"
#include "ir/neutral_elements.h"

namespace anytile::gpu {
namespace {

Val beside(Val other, Operand operand) {
  return operand.val ? operand.val : other.builder->constant(other.type().scalar(), operand.integer);
}

Val binary(Opcode code, Val a, Operand b, const ir::Attributes& attrs = {}) {
  return a.builder->pure(code, {a, beside(a, b)}, a.type(), attrs);
}

ir::Attributes signedness(bool is_signed) {
  return is_signed ? ir::Attributes{{Attr::Signed, 1}} : ir::Attributes{};
}

std::vector<Value> values_of(const std::vector<Val>& operands) {
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Val operand : operands) values.push_back(operand.value);
  return values;
}

/// The operand that equals the result of an integer operation, if any.
std::optional<Val> identity(Opcode code, const std::vector<Val>& operands) {
  if (code == Opcode::MulI || code == Opcode::AndI)
    for (const Val operand : operands)
      if (operand.constant() == 0) return operand;
  const std::optional<size_t> kept = ir::unchanged_operand(code, operands[0].type().scalar(),
                                                           [&](size_t i) { return operands[i].constant(); });
  return kept ? std::optional(operands[*kept]) : std::nullopt;
}

}  // namespace

const ir::Type& Val::type() const { return builder->function().type(value); }
std::optional<uint64_t> Val::constant() const { return builder->constant_of(value); }

Val operator+(Val a, Operand b) { return binary(Opcode::AddI, a, b); }
Val operator-(Val a, Operand b) { return binary(Opcode::SubI, a, b); }
Val operator*(Val a, Operand b) { return binary(Opcode::MulI, a, b); }
Val operator/(Val a, Operand b) {
  return binary(Opcode::DivI, a, b, {{Attr::Rounding, number(ir::Rounding::Zero)}});
}
Val operator%(Val a, Operand b) {
  return !b.val && is_power_of_two(b.integer) ? a & (b.integer - 1) : binary(Opcode::RemI, a, b);
}
Val operator&(Val a, Operand b) { return binary(Opcode::AndI, a, b); }
Val operator|(Val a, Operand b) { return binary(Opcode::OrI, a, b); }
Val operator^(Val a, Operand b) { return binary(Opcode::XorI, a, b); }
Val operator<<(Val a, Operand b) { return binary(Opcode::ShlI, a, b); }
Val operator>>(Val a, Operand b) { return binary(Opcode::ShrI, a, b); }
Val minimum(Val a, Operand b, bool is_signed) { return binary(Opcode::MinI, a, b, signedness(is_signed)); }
Val maximum(Val a, Operand b, bool is_signed) { return binary(Opcode::MaxI, a, b, signedness(is_signed)); }
Val select(Val condition, Val a, Operand b) {
  return a.builder->pure(Opcode::Select, {condition, a, beside(a, b)}, a.type());
}
Val advance(Val pointer, Val count) { return binary(Opcode::Offset, pointer, count); }

Val compare(ir::Predicate predicate, Val a, Operand b, bool is_signed) {
  ir::Attributes attrs = signedness(is_signed);
  attrs.set(Attr::Predicate, number(predicate));
  return a.builder->pure(Opcode::CmpI, {a, beside(a, b)}, ir::Type::tile(Scalar::I1), attrs);
}

Val convert(Opcode code, Val value, Scalar to, const ir::Attributes& attrs) {
  return value.type().element == ir::Element{to}
             ? value
             : value.builder->pure(code, {value}, ir::Type::tile(to), attrs);
}

Val resize(Val value, Scalar to, bool is_signed) {
  return ir::bit_width(to) < ir::bit_width(value.type().scalar())
             ? convert(Opcode::TruncI, value, to)
             : convert(Opcode::ExtI, value, to, signedness(is_signed));
}

Val map_bits(const LinearMap& map, Val input) {
  if (map.reach() == 0 || input.constant()) return input.builder->i32(map(input.constant().value_or(0)));
  return input.builder->pure(Opcode::MapBits, {input}, i32_type(),
                             {{Attr::Bases, ir::Integers(map.bases.begin(), map.bases.end())}});
}

void ScalarBuilder::stand_for(const Op& op) {
  if (!op.location.empty()) location_ = op.location;
  origin_ = op.attrs.get(Attr::Origin);
}

Val ScalarBuilder::constant(Scalar scalar, uint64_t bits) {
  bits &= scalar == Scalar::TF32 ? low_bits(32) : low_bits(ir::bit_width(scalar));
  Value& value = constants_[{scalar, bits}];
  if (!value) {
    value = function_.new_value(ir::Type::tile(scalar));
    bits_[value] = bits;
    frames_[0].block.ops.push_back(
        {Opcode::Constant, {}, {value}, {{Attr::Values, ir::Integers{number(bits)}}}});
  }
  return wrap(value);
}

Val ScalarBuilder::special(Special which) {
  const ir::Type type = ir::Type::tile(which == Special::Elected ? Scalar::I1 : Scalar::I32);
  const ir::Attributes attrs{{Attr::Special, number(which)}};
  // An election is among the lanes that reach it.
  if (which == Special::Elected) return add(Opcode::Special, {}, {type}, attrs)[0];
  Val value;
  at_entry([&] { value = pure(Opcode::Special, {}, type, attrs); });
  return value;
}

std::optional<uint64_t> ScalarBuilder::constant_of(Value value) const {
  const auto found = bits_.find(value);
  return found == bits_.end() ? std::nullopt : std::optional(found->second);
}

bool ScalarBuilder::is_visible(Val value) const {
  const auto found = frame_of_.find(value.value);
  return found == frame_of_.end() || std::ranges::count(frames_, found->second, &Frame::id) > 0;
}

std::optional<Val> ScalarBuilder::fold(Opcode code, const std::vector<Val>& operands, const ir::Type& type,
                                       const ir::Attributes& attrs) {
  if (ir::info(code).family > ir::Family::Assume || code == Opcode::Assembly) return std::nullopt;
  std::array<uint64_t, 3> bits{};
  for (size_t i = 0; i < operands.size(); ++i) {
    const std::optional<uint64_t> known = operands[i].constant();
    if (!known || type.element.is_pointer) return identity(code, operands);
    bits[i] = *known;
  }
  return constant(
      type.scalar(),
      ir::Arithmetic(function_, {code, values_of(operands), {function_.new_value(type)}, attrs})(bits));
}

void ScalarBuilder::note_mask(const Op& op) {
  if (op.code == Opcode::MapBits) {
    const ir::Integers& bases = op.attrs.integers(Attr::Bases);
    masked_[op.result()] = {wrap(op.operands[0]), {{bases.begin(), bases.end()}}};
  }
  if (op.code != Opcode::AndI || function_.type(op.result()).scalar() != Scalar::I32) return;
  for (const size_t side : {0, 1})
    if (const std::optional<uint64_t> mask = constant_of(op.operands[side]); mask && *mask <= INT32_MAX) {
      LinearMap map = LinearMap::identity(31);
      for (uint32_t& base : map.bases) base &= *mask;
      masked_[op.result()] = {wrap(op.operands[1 - side]), std::move(map)};
    }
}

/// In nested loops that it unrolls, NVRTC 13.0 may compute `(x & 14) >> 1` and `(x & 14) / 2` as `x`. It gets
/// `(x >> 1) & 7` right, which is how `map_bits` is spelled.
std::optional<Val> ScalarBuilder::shift_before_mask(Opcode code, const std::vector<Val>& operands,
                                                    const ir::Attributes& attrs) {
  if (code != Opcode::ShrI && code != Opcode::DivI) return std::nullopt;
  const auto masked = masked_.find(operands[0].value);
  const auto right = static_cast<int64_t>(operands[1].constant().value_or(0));
  const bool shifts = code == Opcode::ShrI ? right < 31
                                           : is_power_of_two(right) && right <= INT32_MAX &&
                                                 attrs.get<ir::Rounding>(Attr::Rounding) != ir::Rounding::Up;
  if (masked == masked_.end() || right <= 0 || !shifts || masked->second.map.reach() > INT32_MAX)
    return std::nullopt;
  LinearMap map = masked->second.map;
  for (uint32_t& base : map.bases) base >>= code == Opcode::ShrI ? right : exponent_of(right);
  return map_bits(map, masked->second.input);
}

Val ScalarBuilder::pure(Opcode code, const std::vector<Val>& operands, const ir::Type& type,
                        const ir::Attributes& attrs) {
  if (const std::optional<Val> folded = fold(code, operands, type, attrs)) return *folded;
  if (const std::optional<Val> shifted = shift_before_mask(code, operands, attrs)) return *shifted;
  const std::pair key(code, values_of(operands));
  for (auto [entry, end] = known_.equal_range(key); entry != end;) {
    const Known& known = entry->second;
    const bool is_same = known.attrs == attrs && known.result.type() == type;
    if (is_same && is_visible(known.result)) return known.result;
    entry = is_same ? known_.erase(entry) : std::next(entry);
  }
  const Val result = define(type);
  Op op{code, key.second, {result.value}, attrs, {}, location_};
  if (origin_ != 0) op.attrs.set(Attr::Origin, origin_);
  note_mask(op);
  append(std::move(op));
  known_.emplace(key, Known{attrs, result});
  return result;
}

Val ScalarBuilder::define(const ir::Type& type) {
  const Value value = function_.new_value(type);
  frame_of_.emplace_hint(frame_of_.end(), value, frames_.back().id);
  return wrap(value);
}

std::vector<Val> ScalarBuilder::add(Opcode code, const std::vector<Val>& operands,
                                    const std::vector<ir::Type>& types, ir::Attributes attrs,
                                    std::vector<ir::Block> regions) {
  std::vector<Val> results;
  results.reserve(types.size());
  for (const ir::Type& type : types) results.push_back(define(type));
  if (origin_ != 0) attrs.set(Attr::Origin, origin_);
  append({code, values_of(operands), values_of(results), std::move(attrs), std::move(regions), location_});
  return results;
}

void ScalarBuilder::sync(Sync kind, ir::Attributes attrs, Val operand) {
  attrs.set(Attr::Sync, number(kind));
  add(Opcode::Sync, {operand}, {}, std::move(attrs));
}

ir::Block ScalarBuilder::region(const std::vector<ir::Type>& types,
                                const std::function<void(std::span<const Val>)>& body) {
  const auto outer = std::pair(location_, origin_);
  frames_.push_back({{}, ++frames_opened_});
  std::vector<Val> arguments;
  arguments.reserve(types.size());
  for (const ir::Type& type : types) arguments.push_back(define(type));
  body(arguments);
  ir::Block block = std::move(frames_.back().block);
  frames_.pop_back();
  block.arguments = values_of(arguments);
  if (block.ops.empty() || block.ops.back().family() != ir::Family::Terminator)
    block.ops.push_back({Opcode::Yield});
  std::tie(location_, origin_) = outer;
  return block;
}

void ScalarBuilder::at_entry(const Body& body) {
  std::vector<Frame> inner(std::make_move_iterator(frames_.begin() + 1),
                           std::make_move_iterator(frames_.end()));
  frames_.resize(1);
  body();
  std::ranges::move(inner, std::back_inserter(frames_));
}

}  // namespace anytile::gpu
