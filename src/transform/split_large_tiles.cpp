// Splits an MMA whose accumulator is too large into pieces along one axis, which a new loop computes in turn:
//
//   total = zeros[256, 256]                      for piece in range(2):
//   for k in range(n):                             total = zeros[128, 256]
//     total += load(a, i, k) @ load(b, k, j)  ->   for k in range(n):
//   store(c, i, j, total)                            total += load(a, 2 * i + piece, k) @ load(b, k, j)
//                                                  store(c, 2 * i + piece, j, total)
//
// The *cut* tiles are the accumulator, all that is computed from it, and what those need along the same axis.
// They exist only as pieces. A tile that comes from constants, scalars and read-only loads is not cut but
// rematerialised, since it may also be needed whole or along another axis.
//
// Pieces change the order of accesses, so a kernel is left alone if the new loop would hold two that are
// ordered. That includes updating an array in place, because the array may overlap itself.
#include <set>

#include "analysis/memory_effects.h"
#include "analysis/views.h"
#include "support/support.h"
#include "transform/editor.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Type;
using ir::Value;

/// The axis along which a tile is cut. None for a whole one.
using Axis = std::optional<size_t>;

/// The longest chain of operations that is rematerialised. It bounds the recursion.
constexpr int kLongestRematerialised = 256;

bool is_mma(const Op& op) { return op.code == Opcode::MmaF || op.code == Opcode::MmaI; }

/// The tile that an operation computes, loads or stores.
Value main_tile(const Op& op) { return op.is_access() ? analysis::accessed_tile(op) : op.result(); }

/// The axis of each operand, for one piece of `op` along `axis` of its main tile. Nothing, if that piece
/// needs more than one piece of an operand.
std::optional<std::vector<Axis>> operand_axes(const ir::Function& function, const Op& op, size_t axis,
                                              int64_t pieces) {
  const ir::Shape& shape = function.type(main_tile(op)).shape;
  if (shape[axis] < pieces) return std::nullopt;
  std::vector<Axis> axes(op.operands.size());
  const auto tiles_along = [&](Axis along) {
    for (size_t i = 0; i < axes.size(); ++i)
      if (op.operands[i] && function.type(op.operands[i]).is_tile() &&
          function.type(op.operands[i]).rank() > 0)
        axes[i] = along;
    return axes;
  };
  const auto source = [&] { return function.type(op.operands[0]).shape; };
  const auto own_axis = op.attrs.get<size_t>(Attr::Axis);
  if (op.is_elementwise() || op.is_access()) return tiles_along(axis);
  switch (op.code) {
    case Opcode::Iota:
    case Opcode::Constant:
      if (op.attrs.integers(Attr::Values).size() > 1) break;
      return axes;
    case Opcode::Broadcast: return tiles_along(source()[axis] > 1 ? Axis(axis) : std::nullopt);
    case Opcode::Permute: return tiles_along(op.attrs.integers(Attr::Permutation)[axis]);
    case Opcode::Reshape:
      // A piece is chosen by the top bits of the axis, so the operand's axis must start with the same bits.
      for (size_t old = 0; old < source().size(); ++old)
        if (source()[old] >= pieces && source()[old] * ir::row_major_strides(source())[old] ==
                                           shape[axis] * ir::row_major_strides(shape)[axis])
          return tiles_along(old);
      break;
    case Opcode::Extract:
      if (source()[axis] != shape[axis]) break;
      return tiles_along(axis);
    case Opcode::Cat:
    case Opcode::Scan:
      if (axis == own_axis) break;
      return tiles_along(axis);
    case Opcode::Reduce: return tiles_along(axis + (axis >= own_axis));
    case Opcode::MmaF:
    case Opcode::MmaI:
      tiles_along(axis);
      if (axis + 2 >= shape.size()) axes[axis + 1 == shape.size() ? 0 : 1] = std::nullopt;
      return axes;
    default: break;
  }
  return std::nullopt;
}

/// Which tiles are cut, and which operations the loop over pieces holds.
class Plan {
 public:
  Plan(const analysis::Dataflow& dataflow, const analysis::MemoryEffects& effects, int64_t pieces)
      : dataflow_(dataflow),
        effects_(effects),
        pieces_(pieces),
        flows_(analysis::control_flows(dataflow.function())),
        axes_(dataflow.function()) {}

  /// False if the work is not separable along this axis of `accumulator`.
  bool find_cut(Value accumulator, size_t axis) {
    bool is_separable = cut(accumulator, axis);
    for (size_t i = 0; is_separable && i < cut_.size(); ++i) is_separable = follow(cut_[i]);
    return is_separable && std::ranges::all_of(cut_, [&](Value tile) { return is_used_in_pieces(tile); });
  }

  /// The same, for a loop over the pieces.
  bool make(Value accumulator, size_t axis) { return find_cut(accumulator, axis) && choose_members(); }

  /// Whether running the whole kernel for each piece repeats nothing that could be observed.
  bool cuts_every_effect() const {
    return !has_op(function().body, [&](const Op& op) {
      const bool is_harmless = op.family() == ir::Family::Read && !op.is_atomic() &&
                               !effects_.has_earlier_conflict(op) && !effects_.has_later_conflict(op);
      return op.family() == ir::Family::Effect ||
             (op.is_access() && !is_harmless && (op.is_atomic() || !ops_.contains(&op)));
    });
  }

  int64_t pieces() const { return pieces_; }
  Axis axis_of(Value value) const { return axes_[value]; }
  /// The axis along which an operation's main tile is cut, if the operation works on cut tiles.
  Axis axis_of(const Op& op) const { return ops_.contains(&op) ? Axis(ops_.at(&op)) : std::nullopt; }
  /// The IR block that gets the loop over pieces.
  const ir::Block* block() const { return block_; }
  /// The operations of that IR block that move into the loop, in order.
  const std::set<const Op*>& members() const { return members_; }

  /// The values to which a loop or a terminator hands its last operands.
  std::span<const Value> receivers(const Op& op) const {
    if (op.is_loop()) return op.carried();
    if (op.family() != ir::Family::Terminator || op.code == Opcode::Return) return {};
    const Op* owner = dataflow_.owner(dataflow_.block_of(op));
    while (op.code != Opcode::Yield && !owner->is_loop()) owner = dataflow_.owner(dataflow_.block_of(*owner));
    if (owner->family() != ir::Family::Control) return {};
    return op.code == Opcode::Continue ? owner->carried() : std::span<const Value>(owner->results);
  }

  bool is_used_after_loop(Value value) const {
    return std::ranges::any_of(dataflow_.users(value), [&](const Op* user) {
      return !members_.contains(dataflow_.ancestor_in(block_, *user));
    });
  }

 private:
  const ir::Function& function() const { return dataflow_.function(); }

  bool cut(Value tile, size_t axis) {
    if (!axes_[tile]) cut_.push_back(tile);
    return std::exchange(axes_[tile], axis).value_or(axis) == axis;
  }

  bool can_rematerialise(Value tile, size_t axis, int depth = 0) {
    const auto [known, is_new] = rematerialisable_.try_emplace({tile, axis}, false);
    const Op* op = dataflow_.definition(tile);
    if (!is_new || depth > kLongestRematerialised || !op || !op->regions.empty() || is_mma(*op) ||
        (op->is_access() && (op->family() != ir::Family::Read || !effects_.is_read_only(*op))))
      return known->second;
    const auto axes = operand_axes(function(), *op, axis, pieces_);
    for (size_t i = 0; axes && i < axes->size(); ++i)
      if ((*axes)[i] && !can_rematerialise(op->operands[i], *(*axes)[i], depth + 1)) return false;
    return known->second = axes.has_value();
  }

  bool need(Value tile, size_t axis) { return can_rematerialise(tile, axis) || cut(tile, axis); }

  bool cut(const Op& op, size_t axis) {
    if (const auto [known, is_new] = ops_.try_emplace(&op, axis); !is_new) return known->second == axis;
    const auto axes = operand_axes(function(), op, axis, pieces_);
    for (size_t i = 0; axes && i < axes->size(); ++i)
      if ((*axes)[i] && !need(op.operands[i], *(*axes)[i])) return false;
    return axes && std::ranges::all_of(op.results, [&](Value result) {
             return !function().type(result).is_tile() || cut(result, axis);
           });
  }

  /// Cuts `user` along the axis that takes pieces of `tile`.
  bool cut_user(const Op& user, Value tile) {
    const size_t operand = std::ranges::find(user.operands, tile) - user.operands.begin();
    for (size_t axis = 0; axis < function().type(main_tile(user)).rank(); ++axis)
      if (const auto axes = operand_axes(function(), user, axis, pieces_);
          axes && (*axes)[operand] == axes_[tile])
        return cut(user, axis);
    return false;
  }

  static bool only_hands_on(const Op& op) { return op.is_loop() || op.family() == ir::Family::Terminator; }

  /// Cuts what a cut tile comes from and what comes from it.
  bool follow(Value tile) {
    const size_t axis = *axes_[tile];
    for (const analysis::Flow& flow : flows_)
      if ((flow.from == tile && !cut(flow.to, axis)) || (flow.to == tile && !need(flow.from, axis)))
        return false;
    const Op* op = dataflow_.definition(tile);
    return (!op || op->family() == ir::Family::Control || cut(*op, axis)) &&
           std::ranges::all_of(dataflow_.users(tile),
                               [&](const Op* user) { return only_hands_on(*user) || cut_user(*user, tile); });
  }

  /// Whether every use takes `tile` along its cut axis. An operation may take the same tile twice, as `x @ x`
  /// does.
  bool is_used_in_pieces(Value tile) const {
    for (const Op* user : dataflow_.users(tile))
      for (size_t i = 0; !only_hands_on(*user) && i < user->operands.size(); ++i)
        if (user->operands[i] == tile &&
            (*operand_axes(function(), *user, ops_.at(user), pieces_))[i] != axes_[tile])
          return false;
    return true;
  }

  bool is_from_member(Value value) const {
    const Op* op = value ? home_of(value) : nullptr;
    return op && members_.contains(dataflow_.ancestor_in(block_, *op));
  }

  /// The operation that defines a value, or whose region does. Null for a parameter.
  const Op* home_of(Value value) const {
    const Op* op = dataflow_.definition(value);
    return op ? op : dataflow_.owner(dataflow_.block_of(value));
  }

  template <typename Test>
  static bool any_within(const Op& op, const Test& test) {
    bool found = test(op);
    for (const ir::Block& region : op.regions)
      ir::walk(region, [&](const Op& inner) { found |= test(inner); });
    return found;
  }

  /// Whether doing `op` earlier, or once for each piece, could be observed.
  bool is_fixed(const Op& op) const {
    if (op.family() == ir::Family::Write) return !ops_.contains(&op) || is_from_member(op.token());
    return op.family() == ir::Family::Effect || (op.is_access() && !effects_.is_read_only(op));
  }

  bool choose_members() {
    std::vector<const Op*> touched;
    for (const auto& [op, axis] : ops_) touched.push_back(op);
    for (const Value tile : cut_) touched.push_back(home_of(tile));
    block_ = dataflow_.block_of(*touched[0]);
    for (const Op* op : touched)
      while (!dataflow_.ancestor_in(block_, *op)) block_ = dataflow_.block_of(*dataflow_.owner(block_));
    for (const Op* op : touched) members_.insert(dataflow_.ancestor_in(block_, *op));

    // An operation between two members joins them if it depends on one, and otherwise runs before them all.
    const auto depends_on_member = [&](const Op& op) {
      return std::ranges::any_of(op.operands, [&](Value operand) { return is_from_member(operand); });
    };
    for (const Op& op : std::span(*members_.begin(), *members_.rbegin() + 1)) {
      if (any_within(op, depends_on_member)) members_.insert(&op);
      if (analysis::may_jump_out(op) || any_within(op, [&](const Op& inner) { return is_fixed(inner); }))
        return false;
    }
    for (const Op* op : members_)
      for (const Value result : op->results)
        if (!function().type(result).is_token() && is_used_after_loop(result)) return false;
    return true;
  }

  const analysis::Dataflow& dataflow_;
  const analysis::MemoryEffects& effects_;
  int64_t pieces_;
  std::vector<analysis::Flow> flows_;
  std::vector<Value> cut_;
  ir::ValueMap<Axis> axes_;
  std::map<const Op*, size_t> ops_;
  std::map<std::pair<Value, size_t>, bool> rematerialisable_;
  const ir::Block* block_ = nullptr;
  std::set<const Op*> members_;
};

/// Carries out a plan. Cut tiles keep their values, which get smaller types.
class Splitter {
 public:
  Splitter(ir::Function& function, const analysis::Dataflow& dataflow, const Plan& plan)
      : function_(function), dataflow_(dataflow), plan_(plan) {
    for (uint32_t id = 0; id < dataflow.function().types.size(); ++id)
      if (const Axis axis = plan_.axis_of(Value{id})) function_.types[id].shape[*axis] /= plan_.pieces();
  }

  void keep_one_piece(const std::function<Value(Rewriter&)>& add_piece) {
    const ir::Block& whole = dataflow_.function().body;
    function_.body.ops.clear();
    Rewriter out(function_, function_.body);
    out.set_location(whole.ops.front().location);
    inside_ = &out;
    piece_ = add_piece(out);
    for (const Op& op : whole.ops) add(op, out);
  }

  void loop_over_pieces() {
    rewrite(function_, dataflow_.function(), [&](const Op& op, Rewriter& out) {
      if (&op == *plan_.members().rbegin()) add_loop(out);
      return plan_.members().contains(&op);
    });
  }

 private:
  void add_loop(Rewriter& out) {
    ir::Block body;
    Rewriter inside(function_, body);
    inside_ = &inside;
    piece_ = inside.add_argument(Type::tile(Scalar::I32));
    std::vector<Value> tokens;
    for (const Op* op : plan_.members()) {
      add(*op, inside);
      for (const Value result : op->results)
        if (plan_.is_used_after_loop(result)) tokens.push_back(result);
    }
    // What waited for an access now waits for all its pieces.
    std::vector<Value> operands{out.constant(Scalar::I32, 0), out.constant(Scalar::I32, plan_.pieces()),
                                out.constant(Scalar::I32, 1)},
        joined;
    for (const Value token : tokens) {
      const Value own = function_.new_value(Type::token());
      ir::walk(body, [&](Op& op) {
        std::ranges::replace(op.operands, token, own);
        std::ranges::replace(op.results, token, own);
      });
      operands.push_back(out.make(Opcode::MakeToken, {}, Type::token()));
      joined.push_back(
          inside.make(Opcode::JoinTokens, {inside.add_argument(Type::token()), own}, Type::token()));
    }
    inside.add(Opcode::Continue, joined);
    out.add(Opcode::For, operands, {}, {}, {std::move(body)});
    out.replace_results_of({Opcode::For, {}, tokens});
  }

  void add(const Op& original, Rewriter& out) {
    Op op{original.code, original.operands, original.results, original.attrs, {}, original.location};
    const std::span receivers = plan_.receivers(original);
    for (size_t i = 0; i < receivers.size(); ++i)
      if (const Axis axis = plan_.axis_of(receivers[i])) {
        Value& operand = op.operands[op.operands.size() - receivers.size() + i];
        operand = piece_of(operand, *axis);
      }
    if (const Axis axis = plan_.axis_of(original)) take_pieces(original, *axis, op, out);
    for (const ir::Block& region : original.regions) {
      ir::Block block{region.arguments, {}};
      Rewriter inner(function_, block);
      open_[&region] = &inner;
      for (const Op& nested : region.ops) add(nested, inner);
      open_.erase(&region);
      op.regions.push_back(std::move(block));
    }
    out.append(std::move(op));
  }

  /// A piece of `tile`. One that is not cut is rematerialised just before its first use: in the IR block that
  /// defines the whole tile, or else in the loop over pieces.
  Value piece_of(Value tile, size_t axis) {
    if (plan_.axis_of(tile)) return tile;
    Value& piece = pieces_[{tile, axis}];
    if (piece) return piece;
    const auto home = open_.find(dataflow_.block_of(tile));
    Rewriter& out = home == open_.end() ? *inside_ : *home->second;
    const Op& original = *dataflow_.definition(tile);
    Op op = original;
    take_pieces(original, axis, op, out);
    for (Value& result : op.results) result = function_.new_value(function_.type(result));
    piece = op.result();
    const int64_t length = function_.types[piece.id].shape[axis] /= plan_.pieces();
    out.append(std::move(op));
    if (original.code != Opcode::Iota) return piece;
    const Value start = out.binary(Opcode::MulI, piece_, out.constant(Scalar::I32, length));
    return piece = out.binary(Opcode::AddI, out.resize(start, out.type(piece).scalar(), false), piece);
  }

  /// Gives `op`, a copy of `original`, the operands for one piece.
  void take_pieces(const Op& original, size_t axis, Op& op, Rewriter& out) {
    const std::vector<Axis> axes = *operand_axes(dataflow_.function(), original, axis, plan_.pieces());
    for (size_t i = 0; i < axes.size(); ++i)
      if (axes[i]) op.operands[i] = piece_of(op.operands[i], *axes[i]);
    out.set_location(op.location);
    if (analysis::is_view_access(op))
      out.narrow_view_access(dataflow_, original, op, {axis, plan_.pieces(), piece_});
  }

  ir::Function& function_;
  const analysis::Dataflow& dataflow_;
  const Plan& plan_;
  Value piece_;                                 ///< The counter of the loop over pieces.
  Rewriter* inside_ = nullptr;                  ///< Adds to its body.
  std::map<const ir::Block*, Rewriter*> open_;  ///< The regions being copied.
  std::map<std::pair<Value, size_t>, Value> pieces_;
};

/// How many pieces an MMA's accumulator must be cut into. Narrow accumulators count as 32 bits wide.
int64_t pieces_needed(const ir::Function& function, const Op& op, int64_t most_bytes) {
  if (!is_mma(op)) return 1;
  const Type& tile = function.type(op.result());
  return static_cast<int64_t>(
      std::bit_ceil<uint64_t>(ceil_div(tile.size() * std::max(tile.element.bytes(), 4), most_bytes)));
}

/// Axes with their numbers of pieces, the best first. Cutting a batch repeats no load, and the squarest
/// pieces repeat the fewest.
std::vector<std::pair<size_t, int64_t>> ways_to_cut(const ir::Shape& shape, int64_t needed) {
  const size_t rows = shape.size() - 2, columns = shape.size() - 1;
  ir::Shape piece = shape;
  for (int64_t left = needed; left > 1 && ir::size_of(piece) > 1; left /= 2)
    piece[rows > 0 && piece[0] > 1 ? 0 : piece[rows] >= piece[columns] ? rows : columns] /= 2;
  std::vector<std::pair<size_t, int64_t>> ways;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (piece[axis] < shape[axis]) ways.emplace_back(axis, shape[axis] / piece[axis]);
  for (const size_t axis : {rows, columns}) ways.emplace_back(axis, needed);
  return ways;
}

bool split_one(ir::Function& function, int64_t most_bytes) {
  std::vector<std::pair<Value, int64_t>> large;
  ir::walk(function.body, [&](const Op& op) {
    if (const int64_t needed = pieces_needed(function, op, most_bytes); needed > 1)
      large.emplace_back(op.result(), needed);
  });
  if (large.empty() || nesting_of(function.body) >= ir::kMaxNesting) return false;
  const ir::Function original = function;
  const analysis::Dataflow dataflow(original);
  const analysis::MemoryEffects effects(original);
  for (const auto& [accumulator, needed] : large)
    for (const auto& [axis, pieces] : ways_to_cut(original.type(accumulator).shape, needed))
      if (Plan plan(dataflow, effects, pieces); plan.make(accumulator, axis)) {
        Splitter(function, dataflow, plan).loop_over_pieces();
        return true;
      }
  return false;
}

}  // namespace

bool keep_one_piece(ir::Function& function, Value accumulator, int64_t pieces,
                    const std::function<Value(Rewriter&)>& add_piece) {
  const ir::Function original = function;
  const analysis::Dataflow dataflow(original);
  const analysis::MemoryEffects effects(original);
  for (const auto& [axis, count] : ways_to_cut(original.type(accumulator).shape, pieces))
    if (Plan plan(dataflow, effects, count);
        count == pieces && plan.find_cut(accumulator, axis) && plan.cuts_every_effect()) {
      Splitter(function, dataflow, plan).keep_one_piece(add_piece);
      simplify(function);
      remove_dead_code(function);
      return true;
    }
  return false;
}

void split_large_tiles(ir::Function& function, int64_t most_bytes) {
  while (split_one(function, most_bytes)) {
    simplify(function);
    remove_dead_code(function);
  }
}

}  // namespace anytile::transform
