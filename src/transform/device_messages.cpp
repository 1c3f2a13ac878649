// print and assert, for a kernel with no host to read a log.
//
// A GPU's printf takes a few numbers from one thread. So a tile is stored to a global, and printed from there
// in parts. The tile block holds a lock meanwhile, which keeps those parts together.
#include "support/support.h"
#include "transform/message_format.h"
#include "transform/message_log.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Type;
using ir::Value;

/// How many elements one call of printf prints. CUDA's printf accepts at most 32 arguments.
constexpr int64_t kNumbersAtOnce = 16;

std::string without_conversions(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped.append(c == '%' ? 2 : 1, c);
  return escaped;
}

/// Gathers text and numbers into as few `print` operations as printf allows.
class Printer {
 public:
  explicit Printer(Rewriter& out) : out_(out) {}

  void add_text(std::string_view text) { format_ += without_conversions(text); }
  /// `number` is an f64 or an i64, to suit the conversion.
  void add_number(std::string conversion, Value number) {
    if (std::ssize(operands_) > kNumbersAtOnce) flush();
    if (conversion.back() == 'F') conversion.back() = 'f';  // CUDA has no %F.
    if (conversion.back() == 'c') number = out_.resize(number, Scalar::I32, false);
    if (out_.type(number).scalar() == Scalar::I64) conversion.insert(conversion.size() - 1, "ll");
    format_ += conversion;
    operands_.push_back(number);
  }
  void add_indices(std::span<const Value> indices) {
    for (const Value& index : indices) {
      if (&index != indices.data()) add_text(", ");
      add_number("%d", out_.resize(index, Scalar::I64, false));
    }
  }
  void flush() {
    if (format_.empty()) return;
    out_.add(Opcode::Print, std::exchange(operands_, {Value{}}), {},
             {{Attr::Text, std::exchange(format_, "")}, {Attr::OnDevice, 1}});
  }

 private:
  Rewriter& out_;
  std::string format_;
  std::vector<Value> operands_{Value{}};  ///< The first is the token.
};

void print_text(Rewriter& out, std::string_view text) {
  Printer printer(out);
  printer.add_text(text);
  printer.flush();
}

Value zeroed_global(Rewriter& out, std::string_view name, Scalar scalar, int64_t count) {
  return out.make(Opcode::GetGlobal, {}, Type::tile(ir::Element{scalar, true}),
                  {{Attr::Text, fmt::format("anytile.{}.{}", name, count)},
                   {Attr::Count, count},
                   {Attr::Values, ir::Integers{0}}});
}

/// Returns what it held, and a token.
std::vector<Value> exchange_flag(Rewriter& out, std::string_view name, bool value, ir::Semantics semantics,
                                 Value token) {
  return out.add(Opcode::AtomicRmw,
                 {zeroed_global(out, name, Scalar::I32, 1), out.constant(Scalar::I32, value), {}, token},
                 {Type::tile(Scalar::I32), Type::token()},
                 {{Attr::AtomicMode, static_cast<int64_t>(ir::AtomicMode::Exchange)},
                  {Attr::Semantics, static_cast<int64_t>(semantics)},
                  {Attr::Scope, static_cast<int64_t>(ir::MemoryScope::Device)}});
}

/// A `loop` would make the kernel one whose blocks may wait for each other, and cost it its fast paths. But
/// the lock's holder is always running, and needs nothing of the others.
Value take_print_lock(Rewriter& out) {
  const Value token = exchange_flag(out, "print_lock", true, ir::Semantics::Acquire, {})[1];
  out.last().attrs.set(Attr::Spins, 1);
  return token;
}

/// Converts a tile's elements to the argument type that printf expects for this conversion.
Value widened(Rewriter& out, const FormatPiece& piece, Value tile) {
  const Scalar scalar = out.type(tile).scalar();
  const bool is_signed = piece.shows_a_sign() && scalar != Scalar::I1;
  if (piece.shows_a_float() && ir::is_float(scalar))
    return scalar == Scalar::F64 ? tile : out.convert(Opcode::FToF, tile, Scalar::F64);
  const Value integer =
      out.resize(out.convert(Opcode::Bitcast, tile, integer_like(scalar)), Scalar::I64, is_signed);
  return piece.shows_a_float() ? out.convert(Opcode::IToF, integer, Scalar::F64, {{Attr::Signed, 1}})
                               : integer;
}

/// As nested lists. The tile lies at `start` in row-major order, once `stored` is reached.
void print_stored(Rewriter& out, const std::string& conversion, std::span<const int64_t> shape, Value start,
                  Value stored) {
  const int64_t step = shape.size() == 1 ? std::min(shape[0], kNumbersAtOnce) : 1;
  const Value counter = out.function().new_value(Type::tile(Scalar::I32));
  ir::Block body = out.region([&](Rewriter& each) {
    const auto number = [&](int64_t n) { return each.constant(Scalar::I32, n); };
    each.when(each.compare(ir::Predicate::NotEqual, counter, number(0)),
              [](Rewriter& later) { print_text(later, ", "); });
    const Value part = each.binary(
        Opcode::Offset, start,
        each.binary(Opcode::MulI, counter, number(ir::size_of(ir::Shape(shape.begin() + 1, shape.end())))));
    if (shape.size() > 1) {
      print_stored(each, conversion, shape.subspan(1), part, stored);
    } else {
      Printer printer(each);
      for (int64_t i = 0; i < step; ++i) {
        printer.add_text(i > 0 ? ", " : "");
        printer.add_number(
            conversion,
            each.add(Opcode::LoadPtr, {each.binary(Opcode::Offset, part, number(i)), {}, {}, stored},
                     {Type::tile(each.type(start).scalar()), Type::token()})[0]);
      }
      printer.flush();
    }
    each.add(Opcode::Continue, {});
  });
  body.arguments = {counter};
  print_text(out, "[");
  out.add(
      Opcode::For,
      {out.constant(Scalar::I32, 0), out.constant(Scalar::I32, shape[0]), out.constant(Scalar::I32, step)},
      {}, {}, {std::move(body)});
  print_text(out, "]");
}

void expand_print(const Op& op, Rewriter& out) {
  Value token = take_print_lock(out);
  const std::vector<FormatPiece> pieces = split_format(op);
  Printer printer(out);
  for (size_t i = 0; i < op.list().size(); ++i) {
    printer.add_text(pieces[i].text);
    const Value numbers = widened(out, pieces[i], op.list()[i]);
    const Type type = out.type(numbers);
    if (type.shape.empty()) {
      printer.add_number(pieces[i].conversion, numbers);
      continue;
    }
    printer.flush();
    // One global per operand: were it shared, other threads would overwrite it while one still prints.
    const Value start = zeroed_global(out, fmt::format("printed.{}.{}", i, ir::name_of(type.scalar())),
                                      type.scalar(), type.size());
    token = out.make(Opcode::StorePtr,
                     {out.binary(Opcode::Offset, start, out.iota(Scalar::I32, type.size())),
                      out.reshape(numbers, {type.size()}),
                      {},
                      token},
                     Type::token());
    print_stored(out, pieces[i].conversion, type.shape, start, token);
  }
  printer.add_text(pieces.back().text);
  printer.flush();
  exchange_flag(out, "print_lock", false, ir::Semantics::Release, token);
  pass_token_on(op, out);
}

void print_failure(const Op& assertion, Rewriter& out, Value element) {
  const ir::Shape shape = out.type(assertion.operands[0]).shape;
  std::vector<Value> coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    const Value extent = out.constant(Scalar::I32, shape[axis]);
    coordinates[axis] = out.binary(Opcode::RemI, element, extent);
    element = out.binary(Opcode::DivI, element, extent,
                         {{Attr::Rounding, static_cast<int64_t>(ir::Rounding::Zero)}});
  }
  Printer printer(out);
  printer.add_text(to_string(assertion.location) + ": assertion failed" +
                   (shape.empty() ? "" : " for element ["));
  printer.add_indices(coordinates);
  printer.add_text(shape.empty() ? " in block (" : "] in block (");
  printer.add_indices(out.add(Opcode::BlockId, {}, std::vector(3, Type::tile(Scalar::I32))));
  const std::string& message = assertion.attrs.text();
  printer.add_text(fmt::format("){}{}\n", message.empty() ? "" : ": ", message));
  printer.flush();
}

/// Only the first tile block to fail reports it.
void expand_assertion(const Op& op, Rewriter& out) {
  branch_on_failure(op, out, [&](Rewriter& failed, Value element) {
    const Value had_failed = exchange_flag(failed, "has_failed", true, ir::Semantics::Relaxed, {})[0];
    failed.when(failed.compare(ir::Predicate::Equal, had_failed, failed.constant(Scalar::I32, 0)),
                [&](Rewriter& first) {
                  print_failure(op, first, element);
                  first.add(Opcode::Assert, {first.constant(Scalar::I1, 0)}, {},
                            {{Attr::Text, op.attrs.text()}, {Attr::OnDevice, 1}});
                });
  });
}

}  // namespace

void print_on_device(ir::Function& function) {
  const ir::Function original = function;
  rewrite(function, original, [&](const Op& op, Rewriter& out) {
    if (op.code == Opcode::Print) expand_print(op, out);
    if (op.code == Opcode::Assert) expand_assertion(op, out);
    return op.code == Opcode::Print || op.code == Opcode::Assert;
  });
}

}  // namespace anytile::transform
