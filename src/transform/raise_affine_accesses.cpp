// Turns gathers and scatters of a box of memory (analysis/affine_access.h) into accesses to a view, which TMA
// can copy and a CPU can read in place. Each axis of the view takes one of two forms:
//
//   position, mask                       base                   extent                  index
//   64 * i + iota<64>, position < n      as it is               n                       i
//   first + iota<64>, any bounds         + first * stride       how many pass them      0
//
// The first is preferred, because it gives back the view of a whole argument, which the host can describe.
// If the offsets may wrap, the base is the tile's first pointer as the kernel computes it, and every axis has
// the second. Unlike the views of a front end, these may be accessed wholly outside their extents.
#include "analysis/affine_access.h"
#include "support/support.h"
#include "transform/front_end.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using analysis::AffineAccess;
using analysis::Dimension;
using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Type;
using ir::Value;
using Bound = AffineAccess::Bound;
using Term = AffineAccess::Term;

constexpr int kLongestChain = 64;

/// A single row needs no view: its index facts already give it vectors, and let a CPU read it in place.
bool is_candidate(const ir::Function& function, const Op& op) {
  return (op.code == Opcode::LoadPtr || op.code == Opcode::StorePtr) && !op.is_atomic() &&
         std::ranges::count_if(function.type(op.operands[0]).shape, [](int64_t n) { return n > 1; }) >= 2;
}

/// The padding mode that gives the access's masked value. Nothing if no view has such a mode.
std::optional<ir::Padding> padding_of(const analysis::Dataflow& dataflow, const Op& access) {
  const Value given = analysis::masked_result(access);
  if (!given || !analysis::access_mask(access) || dataflow.splat(given) == 0) return ir::Padding::Zero;
  Type view = dataflow.function().type(given);
  for (size_t i = 0; view.element.is_float() && i < ir::kPaddingNames.size(); ++i) {
    view.padding = static_cast<ir::Padding>(i);
    if (dataflow.splat(given) == view.padding_bits()) return view.padding;
  }
  return std::nullopt;
}

/// Builds the view of one access.
class Raiser {
 public:
  Raiser(const analysis::Dataflow& dataflow, const analysis::IndexFacts& facts, AffineAccess match,
         Rewriter& out)
      : dataflow_(dataflow), facts_(facts), match_(std::move(match)), out_(out) {}

  bool run(const Op& access, ir::Padding padding) {
    may_wrap_ = std::ranges::any_of(match_.terms, &Term::may_wrap);
    if (may_wrap_) match_.base = access.operands[0];
    if (!has_first_elements()) return false;
    const Type tile = type(analysis::accessed_tile(access));
    base_ = first(match_.base);
    for (const Term& term : match_.terms)
      if (!term.axis && !may_wrap_) add_uniform_term(term, axes_.size() + tile.rank() < ir::kMaxRank);
    for (size_t axis = 0; axis < tile.rank(); ++axis)
      if (tile.shape[axis] > 1)
        add_axis(*std::ranges::find(match_.terms, std::optional(axis), &Term::axis), tile.shape[axis]);
    for (const Bound& bound : match_.bounds) match_.conditions.push_back(bound.condition);
    for (const Value condition : match_.conditions) {
      const Value extent = value_of(axes_[0].extent);
      axes_[0].extent = {out_.select(first(condition), extent, out_.constant(out_.type(extent).scalar(), 0))};
    }
    keep_alignment(access.operands[0]);
    out_.replace_with_view_access(access, base_, axes_, padding);
    return true;
  }

 private:
  const Type& type(Value value) const { return dataflow_.function().type(value); }
  Value source(Value value) const { return analysis::source_of_integers(dataflow_, facts_, value); }
  Value wide(Value scalar) { return out_.resize(scalar, Scalar::I64, true); }
  Value value_of(Dimension dimension) {
    return dimension.value ? dimension.value
                           : out_.constant(dimension.constant > INT32_MAX ? Scalar::I64 : Scalar::I32,
                                           dimension.constant);
  }

  /// Element 0 of a tile, computed from scalars. None if the tile does not come from scalars.
  Value first(Value tile, int depth = 0) {
    if (type(tile).size() == 1) return type(tile).rank() == 0 ? tile : out_.reshape(tile, {});
    if (const auto known = firsts_.find(tile); known != firsts_.end()) return known->second;
    const Op* op = dataflow_.definition(tile);
    if (!op || depth > kLongestChain) return {};
    if (op->code == Opcode::Iota) return out_.constant(type(tile).scalar(), 0);
    if (op->code == Opcode::Constant)
      return out_.constant(type(tile).scalar(), op->attrs.integers(Attr::Values)[0]);
    if (op->family() == ir::Family::Rearrange) return first(op->operands[0], depth + 1);
    if (!op->is_elementwise()) return {};
    std::vector<Value> operands;
    for (const Value operand : op->operands)
      if (!operands.emplace_back(first(operand, depth + 1))) return {};
    ir::Attributes attrs = op->attrs;
    for (const Attr of_tiles : {Attr::Every, Attr::Along}) attrs.erase(of_tiles);
    return firsts_[tile] = out_.make(op->code, operands, Type::tile(type(tile).element), std::move(attrs));
  }

  /// The rows of `pointers` may be known to be aligned for a reason that the base and the strides do not show
  /// alone.
  void keep_alignment(Value pointers) {
    const analysis::TileFacts& facts = facts_[pointers];
    const ir::Shape& shape = type(pointers).shape;
    int64_t bytes = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] > 1 && facts.axes[axis].contiguity == shape[axis])
        bytes = facts.axes[axis].divisibility;
    const auto is_at_first_tile = [&](const analysis::ViewAxis& axis) { return axis.index == zero_; };
    if (bytes <= facts.step || !std::ranges::all_of(axes_, is_at_first_tile)) return;
    const auto assume = [&](Value& value, int64_t divisor) {
      value = out_.make(Opcode::Assume, {value}, out_.type(value), {{Attr::DivisibleBy, divisor}});
    };
    assume(base_, bytes);
    for (analysis::ViewAxis& axis : axes_)
      if (axis.stride.value) assume(axis.stride.value, bytes / facts.step);
  }

  bool has_first_elements() {
    std::vector<Value> tiles = match_.conditions;
    tiles.push_back(match_.base);
    for (const Term& term : match_.terms) {
      tiles.push_back(term.position);
      tiles.insert(tiles.end(), term.factors.begin(), term.factors.end());
    }
    for (const Bound& bound : match_.bounds) tiles.push_back(bound.condition);
    return std::ranges::all_of(tiles, [&](Value tile) { return static_cast<bool>(first(tile)); });
  }

  /// Element 0 as a signed i32, or an i64 if it was computed as one.
  Value number(Value tile) {
    const Value scalar = first(source(tile));
    return out_.type(scalar).scalar() == Scalar::I64 ? scalar : out_.resize(scalar, Scalar::I32, true);
  }

  Dimension extent_of(const Bound& bound) {
    const analysis::TileFacts& limit = facts_[bound.limit];
    return limit.lowest == limit.highest ? Dimension{{}, limit.lowest} : Dimension{number(bound.limit)};
  }

  Dimension stride_of(const Term& term) {
    uint64_t constant = 1;
    Value product;
    for (const Value factor : term.factors) {
      if (facts_[factor].lowest == facts_[factor].highest)
        constant *= facts_[factor].lowest;
      else
        product = product ? out_.binary(Opcode::MulI, wide(product), wide(number(factor))) : number(factor);
    }
    const int64_t known = sign_extend(constant, term.may_wrap ? 32 : 64);
    if (!product && known != ir::kDynamic) return {{}, known};
    if (known != 1) {
      const Value scale = out_.constant(Scalar::I64, known);
      product = product ? out_.binary(Opcode::MulI, wide(product), scale) : scale;
    }
    return {term.may_wrap ? out_.resize(product, Scalar::I32, true) : product};
  }

  void move_base(const Term& term) {
    const Dimension stride = stride_of(term);
    const Value step = stride.value ? wide(stride.value) : out_.constant(Scalar::I64, stride.constant);
    base_ = out_.binary(Opcode::Offset, base_, out_.binary(Opcode::MulI, wide(number(term.position)), step));
  }

  /// Whether the bound says `0 <= position < limit` of this term's position, as an extent does.
  bool is_extent(const Bound& bound, const Term& term) const {
    return bound.axis == term.axis && source(bound.position) == source(term.position) &&
           !bound.is_inclusive && facts_[bound.limit].lowest >= 0 &&
           (!bound.is_signed || facts_[term.position].lowest >= 0);
  }

  /// A uniform position that is tested against an extent, such as a batch index, becomes an axis with a tile
  /// of one element.
  void add_uniform_term(const Term& term, bool has_room) {
    const auto bound =
        std::ranges::find_if(match_.bounds, [&](const Bound& other) { return is_extent(other, term); });
    if (!has_room || bound == match_.bounds.end()) return move_base(term);
    axes_.push_back({extent_of(*bound), stride_of(term), 1, 1, number(term.position)});
    match_.bounds.erase(bound);
  }

  /// If `value` comes from a `code` operation with one operand that passes `test`, returns the other operand.
  template <typename Test>
  Value other_operand(Value value, Opcode code, const Test& test) const {
    const Op* op = value ? dataflow_.definition(source(value)) : nullptr;
    if (!op || op->code != code) return {};
    return test(op->operands[1]) ? op->operands[0] : test(op->operands[0]) ? op->operands[1] : Value{};
  }

  /// Element 0 of `position`, which is a multiple of `length`, divided by it.
  Value tile_index(Value position, int64_t length) {
    // Backends prefetch and reuse tiles by their index, so `i * length + iota` should give `i` itself.
    const Value product = other_operand(position, Opcode::AddI, [&](Value value) {
      const Op* op = dataflow_.definition(source(value));
      return op && op->code == Opcode::Iota;
    });
    const Value index = other_operand(product, Opcode::MulI, [&](Value value) {
      return facts_[value].lowest == length && facts_[value].highest == length;
    });
    if (index && analysis::never_wraps(dataflow_.function(), facts_, *dataflow_.definition(source(product))))
      return number(index);
    const Value start = number(position);
    return out_.binary(Opcode::ShrI, start, out_.constant(out_.type(start).scalar(), exponent_of(length)),
                       {{Attr::Signed, 1}});
  }

  /// Whether element 0 of a position is a multiple of `length`.
  bool is_aligned(Value position, int64_t length) const {
    return std::ranges::any_of(facts_[position].axes, [&](const analysis::AxisFacts& along) {
      return along.contiguity >= length && along.divisibility >= length;
    });
  }

  /// How many of the first `length` positions pass the bound, as an i32.
  Value passing(const Bound& bound, int64_t length) {
    const Value distance = out_.binary(Opcode::SubI, first(bound.limit), first(bound.position));
    const Value count = out_.binary(Opcode::MinI, out_.resize(distance, Scalar::I64, false),
                                    out_.constant(Scalar::I64, length - bound.is_inclusive));
    return out_.select(first(bound.condition),
                       out_.binary(Opcode::AddI, out_.resize(count, Scalar::I32, false),
                                   out_.constant(Scalar::I32, bound.is_inclusive)),
                       out_.constant(Scalar::I32, 0));
  }

  void add_axis(const Term& term, int64_t length) {
    std::vector<Bound> bounds;
    for (const Bound& bound : match_.bounds)
      if (bound.axis == term.axis) bounds.push_back(bound);
    std::erase_if(match_.bounds, [&](const Bound& bound) { return bound.axis == term.axis; });
    const analysis::TileFacts& range = facts_[term.position];
    const bool has_extent = bounds.empty() ? range.lowest >= 0 && range.highest < INT32_MAX
                                           : bounds.size() == 1 && is_extent(bounds[0], term);
    analysis::ViewAxis axis{{{}, length}, stride_of(term), length, length, zero_};
    if (!may_wrap_ && has_extent && is_aligned(term.position, length)) {
      axis.extent = bounds.empty() ? Dimension{{}, range.highest + 1} : extent_of(bounds[0]);
      axis.index = tile_index(term.position, length);
    } else {
      if (!may_wrap_) move_base(term);
      for (const Bound& bound : bounds) {
        const Value count = passing(bound, length);
        axis.extent = {axis.extent.value ? out_.binary(Opcode::MinI, axis.extent.value, count) : count};
      }
    }
    axes_.push_back(axis);
  }

  const analysis::Dataflow& dataflow_;
  const analysis::IndexFacts& facts_;
  AffineAccess match_;  ///< Loses each bound that the view takes on.
  Rewriter& out_;
  const Value zero_ = out_.constant(Scalar::I32, 0);
  bool may_wrap_ = false;
  std::map<Value, Value> firsts_;
  Value base_;
  std::vector<analysis::ViewAxis> axes_;
};

}  // namespace

void raise_affine_accesses(ir::Function& function) {
  bool has_candidate = false, has_raised = false;
  ir::walk(function.body, [&](const Op& op) { has_candidate |= is_candidate(function, op); });
  if (!has_candidate) return;
  const ir::Function original = function;
  const analysis::Dataflow dataflow(original);
  const analysis::IndexFacts facts(original);
  rewrite(function, original, [&](const Op& op, Rewriter& out) {
    if (!is_candidate(original, op)) return false;
    const std::optional<ir::Padding> padding = padding_of(dataflow, op);
    std::optional<AffineAccess> match = analysis::match_affine_access(dataflow, facts, op);
    const bool raises = padding && match && Raiser(dataflow, facts, std::move(*match), out).run(op, *padding);
    has_raised |= raises;
    return raises;
  });
  if (!has_raised) return;
  // A view that is the same in every iteration is made once, ahead of the loop.
  hoist_invariants(function);
  simplify(function);
}

}  // namespace anytile::transform
