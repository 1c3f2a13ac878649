// A field that is put in the fraction of 1024 (or of 128, in bf16) adds itself to that number. So a pair
// takes three instructions: one picks their bytes, one masks them into place, and one takes the rest away
// again.
#include "gpu/lower/bit_fields.h"

#include <cmath>

namespace anytile::gpu {
namespace {

/// An integer, as `width` bits of `word` from `shift` on, extended to its type.
struct Field {
  Val word;
  int shift = 0, width = 0;
  bool is_signed = false;
};

class FieldFinder {
 public:
  explicit FieldFinder(Context& context) : context_(context), dataflow_(context.kernel.dataflow) {}

  /// `position` has the bits of the element's position that its register gives.
  Field find(Value value, const Layout& threads, uint32_t position) {
    const Op* op = dataflow_.definition(value);
    const int bits = ir::bit_width(context_.type(value).scalar());
    if (op && !context_.has_no_fragment_behind(value) && bits <= 32)
      if (const std::optional<Field> field = look_into(*op, bits, threads, position)) return *field;
    const auto [layout, r] = register_for(threads, position);
    const std::optional<Fragment>& fragment = context_.fragments[value];
    if (!fragment || !fragment->packed)
      return {resize(context_.element(value, layout, r), Scalar::I32), 0, bits};
    const int64_t index = fragment->layout.registers_for(layout)(layout.register_count() - 1),
                  per_word = fragment->elements_per_register();
    return {get(fragment->registers, index / per_word), static_cast<int>(index % per_word) * bits, bits};
  }

 private:
  std::pair<Layout, Val> register_for(Layout threads, uint32_t position) const {
    threads.registers.bases.clear();
    for (uint32_t rest = position; rest != 0; rest &= rest - 1)
      threads.registers.bases.push_back(rest & -rest);
    return {threads, context_.out.i32(threads.register_count() - 1)};
  }

  std::optional<Field> look_into(const Op& op, int bits, const Layout& threads, uint32_t position) {
    const auto inner = [&](const LinearMap& positions, size_t operand = 0) {
      return find(op.operands[operand], threads.then(positions), positions(position));
    };
    if (op.family() == ir::Family::Rearrange) return inner(source_positions(context_.kernel.function, op));
    const ir::Shape& shape = context_.type(op.result()).shape;
    if (op.code == Opcode::Cat)
      return inner(projection(shape, context_.type(op.operands[0]).shape),
                   (position & axis_bits(shape, op.attrs.get<size_t>(Attr::Axis)).back()) != 0);
    constexpr std::array kKnown{Opcode::AndI, Opcode::ShrI, Opcode::ExtI, Opcode::TruncI};
    if (!contains(kKnown, op.code)) return std::nullopt;
    const int given_bits = ir::bit_width(context_.type(op.operands[0]).scalar());
    if (given_bits > 32 || given_bits < 8) return std::nullopt;
    Field field = find(op.operands[0], threads, position);
    const bool fills_its_type = field.width == given_bits;
    if (op.code == Opcode::TruncI) {
      field.width = std::min(field.width, bits);
      return field;
    }
    if (op.code == Opcode::AndI) {
      const uint64_t mask = dataflow_.splat(op.operands[1]).value_or(0);
      if (mask == 0 || !std::has_single_bit(mask + 1) ||
          (field.is_signed && std::popcount(mask) > field.width))
        return std::nullopt;
      return Field{field.word, field.shift, std::min(field.width, std::popcount(mask))};
    }
    if (fills_its_type) field.is_signed = op.attrs.flag(Attr::Signed);
    if (field.is_signed && !op.attrs.flag(Attr::Signed)) return std::nullopt;
    if (op.code == Opcode::ExtI) return field;
    const auto [layout, r] = register_for(threads, position);
    const std::optional<uint64_t> amount = context_.element(op.operands[1], layout, r).constant();
    if (!amount || std::cmp_greater_equal(*amount, field.width)) return std::nullopt;
    field.shift += static_cast<int>(*amount);
    field.width -= static_cast<int>(*amount);
    return field;
  }

  Context& context_;
  const analysis::Dataflow& dataflow_;
};

/// `value` less the whole number that an addition or subtraction adds to it, which goes to `bias`.
Value without_bias(const Context& context, Value value, Opcode add, Opcode subtract, double& bias) {
  const Op* op = context.kernel.dataflow.definition(value);
  const bool adds =
      op && (op->code == add || op->code == subtract) && op->rounding() == ir::Rounding::NearestEven;
  const std::optional<uint64_t> bits = adds ? context.kernel.dataflow.splat(op->operands[1]) : std::nullopt;
  if (!bits) return value;
  const Scalar scalar = context.type(value).scalar();
  const double number = ir::is_float(scalar) ? ir::decode_float(scalar, *bits)
                                             : static_cast<double>(sign_extend(*bits, ir::bit_width(scalar)));
  bias = op->code == add ? number : -number;
  return op->operands[0];
}

}  // namespace

std::optional<Fragment> convert_bit_fields(Context& context, const Op& op) {
  const Scalar to = context.type(op.result()).scalar();
  const Layout layout = context.layout_of(op.result());
  double float_bias = 0, integer_bias = 0;
  const Op* conversion = context.kernel.dataflow.definition(
      without_bias(context, op.result(), Opcode::AddF, Opcode::SubF, float_bias));
  if (!conversion || conversion->code != Opcode::IToF || layout.register_count() < 2 ||
      layout.register_count() > 2 * kMaxRegisters)
    return std::nullopt;
  const bool is_signed = conversion->attrs.flag(Attr::Signed);
  const Value integers =
      without_bias(context, conversion->operands[0], Opcode::AddI, Opcode::SubI, integer_bias);
  const int type_bits = ir::bit_width(context.type(integers).scalar()),
            fraction_bits = to == Scalar::F16 ? 10 : 7;
  const double base = std::ldexp(1, fraction_bits), bias = float_bias + integer_bias;
  if (float_bias != std::floor(float_bias) || std::abs(float_bias) + std::abs(integer_bias) > base / 2)
    return std::nullopt;

  std::vector<Field> fields;
  for (int64_t r = 0; r < layout.register_count(); ++r) {
    Field field = FieldFinder(context).find(integers, layout, layout.registers(r));
    if (field.width == type_bits) field.is_signed = is_signed;
    const double lowest = (field.is_signed ? -std::ldexp(1, field.width - 1) : 0) + integer_bias,
                 least_of_type = is_signed ? -std::ldexp(1, type_bits - 1) : 0;
    const bool may_wrap = lowest < least_of_type ||
                          lowest + std::ldexp(1, field.width) > least_of_type + std::ldexp(1, type_bits);
    if (field.width > std::min(8, fraction_bits) || may_wrap) return std::nullopt;
    if (field.shift % 8 + field.width > std::min(8, fraction_bits)) {
      field.word = field.word >> field.shift % 8;
      field.shift -= field.shift % 8;
    }
    fields.push_back(field);
  }

  ThreadBuilder& out = context.out;
  Fragment result = declare_fragment(out, "fields", {to}, layout, true);
  for (size_t word = 0; word < fields.size() / 2; ++word) {
    int64_t bytes = 0, mask = 0, flipped = 0, factors = 0, addends = 0;
    for (const int half : {0, 1}) {
      const Field& field = fields[2 * word + half];
      const int place = field.shift % 8, at = 16 * half;
      // Flipping its sign bit makes a signed field an unsigned one that is too large by this.
      const int64_t excess = field.is_signed ? int64_t{1} << (field.width - 1) : 0;
      bytes |= int64_t{field.shift / 8 + 4 * half} << 8 * half;
      mask |= number(low_bits(field.width)) << (at + place);
      flipped |= (number(ir::encode_float(to, base)) | excess << place) << at;
      factors |= number(ir::encode_float(to, std::ldexp(1, -place))) << at;
      addends |= number(ir::encode_float(to, bias - static_cast<double>(excess) - std::ldexp(base, -place)))
                 << at;
    }
    const auto packed = [&](const char* name, const std::vector<Val>& words) {
      return out.pure(Opcode::Packed, words, i32_type(), {{Attr::Text, name}, {Attr::AType, number(to)}});
    };
    const Val picked = packed("permute", {fields[2 * word].word, fields[2 * word + 1].word, out.i32(bytes)});
    const Val floats = packed("mask_and_flip", {picked, out.i32(mask), out.i32(flipped)});
    set(result.registers, number(word), packed("fma", {floats, out.i32(factors), out.i32(addends)}));
  }
  return result;
}

}  // namespace anytile::gpu
