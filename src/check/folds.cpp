// Reductions and scans.
#include "check/interpreter.h"
#include "support/support.h"

namespace anytile::check {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Shape;

/// Applies the combining function, which is written for scalars. Unless it branches, it runs on whole tiles
/// at once.
void Interpreter::combine(const Op& op, std::vector<Tile>& totals, std::span<const Tile> terms) {
  const ir::Block& body = op.body();
  const bool takes_tiles = std::ranges::all_of(body.ops, [](const Op& inner) {
    return inner.is_elementwise() || inner.code == Opcode::Constant || inner.code == Opcode::Reshape ||
           inner.code == Opcode::Yield;
  });
  const int64_t size = std::ssize(terms[0]), count = takes_tiles ? size : 1;
  const Shape shape{count};
  const Window start{0, {1}};
  for (Window part = start; part.first < size; part.first += count) {
    for (size_t i = 0; i < body.arguments.size(); ++i) {
      tile(body.arguments[i]).reset(count);
      copy(shape, i % 2 == 0 ? totals[i / 2] : terms[i / 2], part, tile(body.arguments[i]), start);
    }
    const size_t depth = block_->frames.size();
    for (block_->frames.push_back({&op, &body}); block_->frames.size() > depth;) step();
    for (size_t i = 0; i < totals.size(); ++i) {
      const Tile& result = tile(body.ops.back().operands[i]);
      copy(shape, result, {0, {result.size() > 1}}, totals[i], part);
    }
  }
}

void Interpreter::fold(const Op& op) {
  const Shape& shape = type(op.operands[0]).shape;
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  const int64_t length = shape[axis], inner = ir::row_major_strides(shape)[axis],
                outer = ir::size_of(shape) / length / inner;
  const size_t count = op.operands.size();
  std::vector<Tile> totals(count), terms(count);
  const auto take = [&](const Tile& from, const Shape& part, const Window& source, Tile& to) {
    to.reset(ir::size_of(part));
    copy(part, from, source, to, {0, ir::row_major_strides(part)});
  };

  if (op.code == Opcode::Reduce) {
    // Neighbours are combined in pairs, which keeps rounding errors small, and needs no identity.
    for (size_t i = 0; i < count; ++i) totals[i] = tile(op.operands[i]);
    for (int64_t pairs = length / 2; pairs > 0; pairs /= 2) {
      for (size_t i = 0; i < count; ++i) {
        const Tile both = std::move(totals[i]);
        for (const bool second : {false, true})
          take(both, {outer * pairs, inner}, {second * inner, {2 * inner, 1}}, second ? terms[i] : totals[i]);
      }
      combine(op, totals, terms);
    }
    for (size_t i = 0; i < count; ++i) tile(op.results[i]) = std::move(totals[i]);
  } else {
    const Shape part{outer, inner};
    const Window dense{0, {inner, 1}};
    for (size_t i = 0; i < count; ++i) {
      totals[i].bits.assign(outer * inner, op.attrs.integers(Attr::Identities)[i]);
      terms[i].reset(outer * inner);
      tile(op.results[i]).reset(ir::size_of(shape));
    }
    Window place{0, {length * inner, 1}};
    for (int64_t step = 0; step < length; ++step) {
      place.first = inner * (op.attrs.flag(Attr::Reverse) ? length - 1 - step : step);
      for (size_t i = 0; i < count; ++i) copy(part, tile(op.operands[i]), place, terms[i], dense);
      combine(op, totals, terms);
      for (size_t i = 0; i < count; ++i) copy(part, totals[i], dense, tile(op.results[i]), place);
    }
  }
  for (size_t i = 0; context_.comparison && i < count; ++i)
    bound_fold(function_, op, tile(op.operands[i]), op.results[i], tile(op.results[i]));
}

}  // namespace anytile::check
