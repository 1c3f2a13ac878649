// Inline PTX. Triton hands it several elements at a time, packed into registers; the `assembly` operation
// takes whole registers.
#include "frontend/triton/step.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

using transform::Rewriter;

Scalar integer_of_width(int64_t bits) {
  return bits <= 8 ? Scalar::I8 : bits <= 16 ? Scalar::I16 : bits <= 32 ? Scalar::I32 : Scalar::I64;
}

int64_t width_of(ir::Element element) { return 8 * element.bytes(); }

/// Splits a list such as "=r,=h,r" into the letters of the outputs and of the inputs.
std::array<std::string, 2> read_constraints(std::string_view text) {
  std::array<std::string, 2> letters;
  bool is_output = false;
  for (const char c : text) {
    if (c == '=' || c == ',') is_output = c == '=';
    if (c == '=' || c == ',' || c == '&' || c == ' ') continue;
    const char letter = c == 'c' ? 'h' : c;  // PTX keeps a byte in a register of 16 bits.
    if (!ir::register_type(letter)) fail("has the constraint '{}'; anytile knows c, h, r, l, f and d", c);
    letters[!is_output] += letter;
  }
  return letters;
}

/// How `count` consecutive elements of a tile lie in registers.
class Packing {
 public:
  Packing(Rewriter& out, ir::Type tile, int64_t count)
      : out_(out),
        tile_(std::move(tile)),
        narrow_(integer_of_width(width_of(tile_.element))),
        in_register_(std::clamp<int64_t>(32 / width_of(tile_.element), 1, count)),
        registers_(count / in_register_),
        groups_(tile_.size() / count),
        word_(integer_of_width(in_register_ * width_of(tile_.element))) {}

  int64_t registers() const { return registers_; }

  Value pack(Value tile, int64_t number, Scalar held) const {
    Value words = tile_.element.is_pointer ? out_.convert(Opcode::PtrToInt, tile, narrow_)
                                           : with_bits_of(tile, narrow_);
    if (in_register_ > 1) {
      const Value parts =
          out_.resize(out_.reshape(words, {groups_ * registers_, in_register_}), word_, false);
      words = out_.reduce(Opcode::OrI, out_.binary(Opcode::ShlI, parts, shifts()), 1, 0);
    }
    return with_bits_of(column_of(out_, words, registers_, number), held);
  }

  Value unpack(std::span<const Value> registers) const {
    Values columns;
    for (const Value each : registers) columns.push_back(with_bits_of(each, word_));
    Value words = side_by_side(out_, columns);
    if (in_register_ > 1)
      words = out_.resize(out_.binary(Opcode::ShrI, out_.reshape(words, {groups_ * registers_, 1}), shifts()),
                          narrow_, false);
    words = out_.reshape(words, tile_.shape);
    return tile_.element.is_pointer ? out_.make(Opcode::IntToPtr, {words}, tile_)
                                    : with_bits_of(words, tile_.scalar());
  }

 private:
  /// The low bits, if the widths differ.
  Value with_bits_of(Value value, Scalar to) const {
    const Scalar from = out_.type(value).scalar();
    if (from == to) return value;
    if (ir::is_float(from)) value = out_.convert(Opcode::Bitcast, value, transform::integer_like(from));
    value = out_.resize(value, ir::is_float(to) ? transform::integer_like(to) : to, false);
    return ir::is_float(to) ? out_.convert(Opcode::Bitcast, value, to) : value;
  }

  Value shifts() const {
    return out_.along(out_.binary(Opcode::MulI, out_.iota(word_, in_register_),
                                  out_.constant(word_, width_of(tile_.element))),
                      1, 2);
  }

  Rewriter& out_;
  const ir::Type tile_;
  const Scalar narrow_;
  const int64_t in_register_, registers_, groups_;
  const Scalar word_;
};

}  // namespace

std::vector<Values> translate_assembly(const Step& step) {
  const size_t count = step.op.results.size();
  if (count == 0 || step.op.types.size() < count) fail("lacks the types of its results");
  const std::span results = std::span(step.op.types).last(count);
  const std::string_view ptx = step.op.word(0);
  // A launch starts when the one before has ended, which satisfies a dependent launch too.
  if (ptx.starts_with("griddepcontrol.") && ptx.find(';') == ptx.rfind(';') && count == 1)
    return only(placeholder(step.out, results[0].tile));
  if (step.op.attribute("pure") != "true")
    fail("is inline PTX with side effects, which anytile does not run; use backend=\"triton\"");
  const int64_t packed = step.integer("packed_element"), size = results[0].tile.size();
  if (packed < 1 || size % packed != 0) fail("packs {} elements of a tensor of {}", packed, size);

  const auto [outputs, inputs] = read_constraints(step.op.attribute("constraints"));
  const auto held_in = [](const std::string& letters, size_t place) {
    if (place >= letters.size()) fail("has more registers than constraints");
    return *ir::register_type(letters[place]);
  };
  Values registers;
  for (size_t i = 0; i < step.operands.size(); ++i) {
    const Packing packing(step.out, step.type(i), packed);
    for (int64_t r = 0; r < packing.registers(); ++r)
      registers.push_back(packing.pack(step[i], r, held_in(inputs, registers.size())));
  }
  if (registers.empty())
    registers.push_back(step.out.iota(Scalar::I32, size / packed));  // It gives the shape.

  std::vector<Values> tiles;
  size_t place = 0;
  for (const Type& result : results) {
    const Packing packing(step.out, result.tile, packed);
    Values columns;
    for (int64_t r = 0; r < packing.registers(); ++r, ++place)
      columns.push_back(step.out.make(
          Opcode::Assembly, registers, ir::Type::tile(held_in(outputs, place), {size / packed}),
          {{Attr::Text, fmt::format("{}:{}", outputs, ptx)}, {Attr::Count, static_cast<int64_t>(place)}}));
    tiles.push_back({packing.unpack(columns)});
  }
  return tiles;
}

}  // namespace anytile::triton
