// Element-wise operations on materialised tiles.
#include "gpu/lower/bit_fields.h"
#include "gpu/lower/operations.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kManyQuotients = 16;

Val f32(ScalarBuilder& out, float value) { return out.constant(Scalar::F32, std::bit_cast<uint32_t>(value)); }
Val arithmetic(Opcode code, const std::vector<Val>& operands, const ir::Attributes& attrs = {}) {
  return operands[0].builder->pure(code, operands, operands[0].type(), attrs);
}
Val is_at_most(Val a, Val b) {
  return a.builder->pure(Opcode::CmpF, {a, b}, ir::Type::tile(Scalar::I1),
                         {{Attr::Predicate, number(ir::Predicate::LessEqual)}, {Attr::Ordered, 1}});
}
Val divide_without_branches(Val a, Val b) {
  return arithmetic(Opcode::DivF, {a, b}, {{Attr::Branchless, 1}});
}

int64_t divisors_in_a_thread(const Context& context, const Op& op, const Layout& layout) {
  const Op* divisor = context.kernel.dataflow.definition(op.operands[1]);
  if (!divisor || divisor->code != Opcode::Broadcast) return layout.register_count();
  return layout.register_count() >>
         std::popcount(layout.registers.then(source_positions(context.kernel.function, *divisor)).ignored());
}

bool divides_by_few_values(const Context& context, const Op& op, const Layout& layout) {
  return op.code == Opcode::DivF && context.type(op.result()).scalar() == Scalar::F32 &&
         !op.attrs.flag(Attr::FlushToZero) &&
         op.attrs.get<ir::Rounding>(Attr::Rounding) == ir::Rounding::NearestEven &&
         divisors_in_a_thread(context, op, layout) <= layout.register_count() / 4;
}

/// Whether no step of a division by the reciprocal leaves the normal range, for any of the thread's elements.
Val is_in_safe_range(Context& context, const Op& op, const Layout& layout) {
  constexpr uint32_t kLeastDividend = 0x1e000000;
  ThreadBuilder& out = context.out;
  const Val least = out.variable("least", out.i32(-1)), most = out.variable("most", f32(out, 0)),
            is_tame = out.variable("is_tame", out.constant(Scalar::I1, 1));
  out.repeat(layout.register_count(), 1, [&](Val r) {
    const Val a = context.element(op.operands[0], layout, r), b = context.element(op.operands[1], layout, r);
    set(least, 0, minimum(get(least), to_word(a) * 2 - 1));  // Zero counts as large.
    set(most, 0, arithmetic(Opcode::MaxF, {get(most), arithmetic(Opcode::AbsF, {a})}));
    set(is_tame, 0, get(is_tame) & is_at_most(f32(out, 1e-15F), b) & is_at_most(b, f32(out, 1e15F)));
  });
  return get(is_tame) & compare(ir::Predicate::GreaterEqual, get(least), 2 * kLeastDividend - 1) &
         is_at_most(get(most), f32(out, 1e20F));
}

/// Unrolled, the divisions would be interleaved until they spill. A loop cannot index registers, so each trip
/// divides the first few and moves them to the back.
void divide_in_rolled_loop(Context& context, const Op& op, const Layout& layout, Val quotients) {
  constexpr int64_t kAtOnce = 4;
  ThreadBuilder& out = context.out;
  const int64_t count = count_of(quotients);
  const Val divisor = context.element(op.operands[1], layout, out.i32(0));
  out.repeat(count, 1, [&](Val r) { set(quotients, r, context.element(op.operands[0], layout, r)); });
  out.repeat(count, kAtOnce, Unroll::Never, [&](Val /*done*/) {
    const Val front = out.registers("front", {Scalar::F32}, kAtOnce);
    out.repeat(kAtOnce, 1,
               [&](Val r) { set(front, r, divide_without_branches(get(quotients, r), divisor)); });
    out.repeat(count - kAtOnce, 1, [&](Val r) { set(quotients, r, get(quotients, r + kAtOnce)); });
    out.repeat(kAtOnce, 1, [&](Val r) { set(quotients, r + (count - kAtOnce), get(front, r)); });
  });
}

/// Normalising a row divides many numbers by one. With that one's correctly rounded reciprocal, a product and
/// one correction give the correctly rounded quotient (Markstein). That is a third of the instructions of a
/// division, and one branch for the whole tile.
Fragment divide_by_reciprocal(Context& context, const Op& op, const Layout& layout) {
  ThreadBuilder& out = context.out;
  const Val is_safe = is_in_safe_range(context, op, layout);
  const Fragment quotients = declare_fragment(out, "quotients", {Scalar::F32}, layout);
  const auto for_each = [&](const std::function<Val(Val, Val)>& divide) {
    out.repeat(layout.register_count(), 1, [&](Val r) {
      const Val a = context.element(op.operands[0], layout, r);
      set(quotients.registers, r, divide(a, context.element(op.operands[1], layout, r)));
    });
  };
  const auto corrected = [&](Val a, Val b) {
    const Val reciprocal = arithmetic(Opcode::DivF, {f32(out, 1), b}),
              estimate = arithmetic(Opcode::MulF, {a, reciprocal});
    // In this order, -0 keeps its sign.
    const Val excess = arithmetic(Opcode::Fma, {b, estimate, arithmetic(Opcode::NegF, {a})});
    return arithmetic(Opcode::Fma, {arithmetic(Opcode::NegF, {excess}), reciprocal, estimate});
  };
  out.when(
      is_safe, [&] { for_each(corrected); },
      [&] {
        const bool is_long =
            divisors_in_a_thread(context, op, layout) == 1 && layout.register_count() >= kManyQuotients;
        is_long ? divide_in_rolled_loop(context, op, layout, quotients.registers)
                : for_each(divide_without_branches);
      });
  return quotients;
}

bool has_fp8_conversions(const Target& target, Scalar scalar) {
  return target.dialect == Dialect::Cuda && target.matrix_unit == MatrixUnit::Ada &&
         (scalar == Scalar::F8E4M3FN || scalar == Scalar::F8E5M2);
}

/// By way of f16, which holds every such number.
Fragment widen_in_pairs(Context& context, const Op& op, const Layout& layout) {
  ThreadBuilder& out = context.out;
  const Scalar from = context.type(op.operands[0]).scalar(), to = context.type(op.result()).scalar();
  Fragment halves = declare_fragment(out, "halves", {Scalar::F16}, layout, true);
  out.repeat(count_of(halves.registers), 1, [&](Val word) {
    const Val pair = context.word(op.operands[0], layout, word / 2) >> word % 2 * 16;
    set(halves.registers, word,
        out.pure(Opcode::Packed, {pair}, i32_type(), {{Attr::Text, "ftof"}, {Attr::AType, number(from)}}));
  });
  if (to == Scalar::F16) return halves;
  const Elements widened = [&](const Layout& in, Val r) { return cast(halves.at(in, r), to); };
  return fill_fragment(out, "widened", {to}, layout, widened, fills_words({to}, layout.register_count()));
}

bool widens_in_pairs(const Context& context, const Op& op, const Layout& layout) {
  return op.code == Opcode::FToF &&
         has_fp8_conversions(context.target, context.type(op.operands[0]).scalar()) &&
         context.type(op.result()).element.bytes() > 1 && layout.register_count() >= 4;
}

bool narrows_in_pairs(const Context& context, const Op& op) {
  const Scalar to = context.type(op.result()).scalar();
  return op.code == Opcode::FToF && context.type(op.operands[0]).scalar() == Scalar::F32 &&
         (ir::byte_size(to) == 2 || has_fp8_conversions(context.target, to));
}

Val narrow_in_pairs(Context& context, const Op& op, const Layout& layout, Val word) {
  const Scalar to = context.type(op.result()).scalar();
  const int64_t per_word = 4 / ir::byte_size(to);
  Val bits = context.out.i32(0);
  for (int64_t i = 0; i < per_word; i += 2) {
    const Val low = context.element(op.operands[0], layout, word * per_word + i),
              high = context.element(op.operands[0], layout, word * per_word + (i + 1));
    bits = bits | context.out.pure(Opcode::PackPair, {low, high}, i32_type(), {{Attr::AType, number(to)}})
                      << 8 * i;
  }
  return bits;
}

bool has_packed_instructions(const Context& context, const Op& op) {
  const Scalar scalar = context.type(op.result()).scalar();
  return context.target.dialect == Dialect::Cuda && !context.type(op.result()).element.is_pointer &&
         (scalar == Scalar::F16 ||
          (scalar == Scalar::BF16 && context.target.matrix_unit != MatrixUnit::Turing));
}

/// No quotient of two f16 leaves f32's normal range. One correction makes it exact where it is a tie.
Val divide_halves(Val a, Val b) {
  const Val reciprocal =
      arithmetic(Opcode::DivF, {f32(*a.builder, 1), b}, {{Attr::Text, "div.approx.ftz.f32"}});
  const Val estimate = arithmetic(Opcode::MulF, {a, reciprocal}),
            excess = arithmetic(Opcode::Fma, {b, estimate, arithmetic(Opcode::NegF, {a})});
  // The excess is NaN for infinities and divisions by zero, whose estimate is right.
  const Val is_inexact =
      a.builder->pure(Opcode::CmpF, {excess, a.builder->constant(Scalar::F32, 0)}, ir::Type::tile(Scalar::I1),
                      {{Attr::Predicate, number(ir::Predicate::NotEqual)}, {Attr::Ordered, 1}});
  return select(is_inexact,
                arithmetic(Opcode::Fma, {arithmetic(Opcode::NegF, {excess}), reciprocal, estimate}),
                estimate);
}

/// Rounding two f32 together is several times as fast as rounding each.
Val compute_in_f32(Context& context, const Op& op, const Layout& layout, Val word) {
  const Scalar scalar = context.type(op.result()).scalar();
  ir::Attributes attrs = op.attrs;
  attrs.erase(Attr::Origin);
  attrs.erase(Attr::Rounding);
  // Its error is a few hundredths of the result's last place.
  if (op.code == Opcode::Exp) attrs.set(Attr::Rounding, number(ir::Rounding::Approx));
  std::vector<Val> halves;
  for (const int64_t half : {0, 1}) {
    std::vector<Val> operands;
    for (const Value operand : op.operands)
      operands.push_back(cast(context.element(operand, layout, word * 2 + half), Scalar::F32));
    halves.push_back(op.code == Opcode::DivF && scalar == Scalar::F16
                         ? divide_halves(operands[0], operands[1])
                         : arithmetic(op.code, operands, attrs));
  }
  return context.out.pure(Opcode::PackPair, halves, i32_type(), {{Attr::AType, number(scalar)}});
}

Val compute_packed(Context& context, const Op& op, const Layout& layout, Val word) {
  constexpr std::array kPacked{Opcode::AddF, Opcode::SubF, Opcode::MulF, Opcode::Fma};
  constexpr uint32_t kSigns = 0x80008000;
  if (op.code == Opcode::NegF) return context.word(op.operands[0], layout, word) ^ kSigns;
  if (op.code == Opcode::AbsF) return context.word(op.operands[0], layout, word) & ~kSigns;
  if (!contains(kPacked, op.code)) return compute_in_f32(context, op, layout, word);
  std::vector<Val> words;
  words.reserve(op.operands.size());
  for (const Value operand : op.operands) words.push_back(context.word(operand, layout, word));
  return context.out.pure(
      Opcode::Packed, words, i32_type(),
      {{Attr::Text, std::string(op.name())}, {Attr::AType, number(context.type(op.result()).scalar())}});
}

}  // namespace

void lower_elementwise(Context& context, const Op& op) {
  const Layout layout = context.layout_of(op.result());
  const ir::Element element = context.type(op.result()).element;
  if (divides_by_few_values(context, op, layout))
    return context.bind(op.result(), divide_by_reciprocal(context, op, layout));
  if (widens_in_pairs(context, op, layout))
    return context.bind(op.result(), widen_in_pairs(context, op, layout));
  const bool has_pairs = has_packed_instructions(context, op);
  if (const std::optional<Fragment> converted = has_pairs ? convert_bit_fields(context, op) : std::nullopt)
    return context.bind(op.result(), *converted);
  const auto compute_word = narrows_in_pairs(context, op)                   ? narrow_in_pairs
                            : has_pairs && op.family() == ir::Family::Float ? compute_packed
                                                                            : nullptr;
  const bool is_packed = compute_word && op.rounding() == ir::Rounding::NearestEven &&
                         fills_words(element, layout.register_count());
  const Fragment result = declare_fragment(context.out, std::string(op.name()), element, layout, is_packed);
  context.out.repeat(count_of(result.registers), 1, [&](Val r) {
    set(result.registers, r,
        is_packed ? compute_word(context, op, layout, r) : context.compute(op, layout, r));
  });
  context.bind(op.result(), result);
}

}  // namespace anytile::gpu
