// Kernels keep the rows past an array's edge inside it, and mask only what they store:
//
//   a = load(p + rows % m * stride)                    a = load(p + rows * stride, mask = rows < m)
//   store(q, mma(a, b), mask = rows < m)       ->      store(q, mma(a, b), mask = rows < m)
//
// Where nothing but such a store sees those rows, any values will do for them. With a mask, the load is of a
// box of memory.
#include <set>

#include "analysis/affine_access.h"
#include "analysis/views.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// A tile, and the axis of it that runs along the clamped positions.
using Along = std::pair<Value, size_t>;

class ClampRemover {
 public:
  explicit ClampRemover(ir::Function& function)
      : function_(function), dataflow_(function), facts_(function), editor_(function) {
    for (const analysis::Flow& flow : analysis::control_flows(function)) flows_.emplace(flow.from, flow.to);
  }

  void run() {
    ir::walk(function_.body, [&](const Op& op) {
      if (const std::optional<Clamp> clamp = as_clamp(op)) try_removing(op, *clamp);
    });
    for (const auto& [load, axis, clamp] : masks_to_add_) add_mask(*load, axis, clamp);
    editor_.apply();
  }

 private:
  /// It gives `result` wherever `position < limit`, as signed numbers.
  struct Clamp {
    Value position, limit, result;
  };

  Value source(Value value) const { return analysis::source_of_integers(dataflow_, facts_, value); }
  const ir::Shape& shape(Value value) const { return function_.type(value).shape; }
  static bool is_signed_less(const Op* op) {
    return op && op->code == Opcode::CmpI && op->attrs.flag(Attr::Signed) &&
           op->attrs.get<ir::Predicate>(Attr::Predicate) == ir::Predicate::Less;
  }

  std::optional<Clamp> as_clamp(const Op& op) const {
    if (!op.is_arithmetic() || !function_.type(op.result()).element.is_integer() ||
        function_.type(op.result()).size() == 1)
      return std::nullopt;
    if (op.code == Opcode::RemI && facts_[op.operands[0]].lowest >= 0)
      return Clamp{op.operands[0], source(op.operands[1]), op.operands[0]};
    if (const Op* test = dataflow_.definition(op.operands[0]);
        op.code == Opcode::Select && is_signed_less(test))
      return Clamp{test->operands[0], source(test->operands[1]), op.operands[1]};
    if (op.code != Opcode::MinI || !op.attrs.flag(Attr::Signed)) return std::nullopt;
    const Op* last = dataflow_.definition(dataflow_.without_assumptions(source(op.operands[1])));
    if (!last || last->code != Opcode::SubI || dataflow_.splat(last->operands[1]) != 1) return std::nullopt;
    return Clamp{op.operands[0], source(last->operands[0]), op.operands[0]};
  }

  /// Where `op` puts that axis of its operand number `operand`, if it mixes no elements along it.
  std::optional<size_t> kept_axis(const Op& op, size_t operand, size_t axis) const {
    if ((op.is_arithmetic() && op.code != Opcode::Assume) || op.code == Opcode::Broadcast) return axis;
    const ir::Shape &from = shape(op.operands[operand]), &to = shape(op.result());
    if (op.code == Opcode::Permute) {
      const ir::Integers& order = op.attrs.integers(Attr::Permutation);
      return std::ranges::find(order, static_cast<int64_t>(axis)) - order.begin();
    }
    for (size_t other = 0; op.code == Opcode::Reshape && other < to.size(); ++other)
      if (to[other] == from[axis] && ir::row_major_strides(to)[other] == ir::row_major_strides(from)[axis])
        return other;
    if ((op.code == Opcode::MmaF || op.code == Opcode::MmaI) &&
        (operand == 2 || axis + 1 + operand != from.size()))
      return axis;
    if (const auto along = op.attrs.get<size_t>(Attr::Axis); op.code == Opcode::Reduce && along != axis)
      return axis - (along < axis);
    return std::nullopt;
  }

  /// The masks that are false wherever the position is not below the limit.
  std::set<Along> guards_of(const Clamp& clamp) const {
    const Value first = source(clamp.position);
    const auto axis = std::ranges::find(shape(first), function_.type(first).size());
    std::set<Along> positions, guards;
    const std::function<void(Along, std::set<Along>&)> follow = [&](Along tile, std::set<Along>& found) {
      for (const Op* user :
           found.insert(tile).second ? dataflow_.users(tile.first) : std::vector<const Op*>()) {
        if (&found == &positions && is_signed_less(user) && user->operands[0] == tile.first &&
            source(user->operands[1]) == clamp.limit)
          follow({user->result(), tile.second}, guards);
        const bool keeps_it =
            user->family() == ir::Family::Rearrange ||
            (&found == &guards ? user->code == Opcode::AndI
                               : user->code == Opcode::ExtI && source(user->result()) == first);
        if (const std::optional<size_t> moved = keeps_it ? kept_axis(*user, 0, tile.second) : std::nullopt)
          follow({user->result(), *moved}, found);
      }
    };
    if (axis != shape(first).end()) follow({first, axis - shape(first).begin()}, positions);
    return guards;
  }

  /// Whether another iteration of a loop that `target` is an argument of has the same position and limit.
  bool holds_for(Value target, const Clamp& clamp) const {
    const auto is_in_loop = [&](Value value) {
      return dataflow_.ancestor_in(dataflow_.block_of(target), dataflow_.block_of(value)->ops.front()) !=
             nullptr;
    };
    return dataflow_.definition(target) || !(is_in_loop(source(clamp.position)) || is_in_loop(clamp.limit));
  }

  /// The loads whose addresses depend on the clamp, with their axes. Nothing if anything would see the
  /// difference.
  std::optional<std::set<std::pair<const Op*, size_t>>> loads_to_mask(Along clamped,
                                                                      const Clamp& clamp) const {
    const std::set<Along> guards = guards_of(clamp);
    std::set<std::pair<const Op*, size_t>> loads;
    std::set<Along> seen;
    for (std::vector<Along> work{clamped}; !work.empty();) {
      const auto [value, axis] = work.back();
      work.pop_back();
      if (!seen.emplace(value, axis).second) continue;
      for (auto [flow, end] = flows_.equal_range(value); flow != end; ++flow) {
        if (!holds_for(flow->second, clamp)) return std::nullopt;
        work.emplace_back(flow->second, axis);
      }
      for (const Op* user : dataflow_.users(value)) {
        if (user->code == Opcode::LoadPtr && !user->is_atomic()) {
          loads.emplace(user, axis);
          work.emplace_back(user->result(), axis);
        } else if (user->code == Opcode::StorePtr || user->code == Opcode::AtomicRmw) {
          if (!guards.contains({analysis::access_mask(*user), axis})) return std::nullopt;
        } else if (!user->is_loop() &&
                   !(user->family() == ir::Family::Terminator && flows_.contains(value))) {
          for (size_t i = 0; i < user->operands.size(); ++i) {
            if (user->operands[i] != value) continue;
            const std::optional<size_t> moved =
                user->family() <= ir::Family::Pure ? kept_axis(*user, i, axis) : std::nullopt;
            if (!moved) return std::nullopt;
            for (const Value result : user->results) work.emplace_back(result, *moved);
          }
        }
      }
    }
    return loads;
  }

  void try_removing(const Op& op, const Clamp& clamp) {
    const ir::Type& position = function_.type(clamp.position);
    const auto axis = std::ranges::find(position.shape, position.size());
    if (axis == position.shape.end() ||
        (function_.type(clamp.limit).size() > 1 && !dataflow_.splat(clamp.limit)))
      return;
    const auto loads = loads_to_mask({op.result(), axis - position.shape.begin()}, clamp);
    if (!loads || std::ranges::any_of(*loads, [&](const auto& load) {
          return !dataflow_.ancestor_in(dataflow_.block_of(op), *load.first);
        }))
      return;
    for (const auto& [load, along] : *loads) masks_to_add_.emplace_back(load, along, clamp);
    if (!loads->empty()) editor_.replace_uses(op.result(), clamp.result);
  }

  void add_mask(const Op& load, size_t axis, const Clamp& clamp) {
    Rewriter out = editor_.before(load);
    const ir::Shape whole = shape(load.result());
    const ir::Scalar scalar = function_.type(clamp.position).scalar();
    const std::optional<uint64_t> constant = dataflow_.splat(clamp.limit);
    const Value limit =
        constant ? out.constant(function_.type(clamp.limit).scalar(), static_cast<int64_t>(*constant))
                 : out.reshape(clamp.limit, {});
    const Value is_inside = out.broadcast(
        out.binary(Opcode::CmpI, out.along(clamp.position, axis, whole.size()),
                   out.resize(limit, scalar, true),
                   {{Attr::Predicate, static_cast<int64_t>(ir::Predicate::Less)}, {Attr::Signed, 1}}),
        whole);
    Value& mask = Editor::modify(load).operands[1];
    mask = mask ? out.binary(Opcode::AndI, mask, is_inside) : is_inside;
  }

  ir::Function& function_;
  const analysis::Dataflow dataflow_;
  const analysis::IndexFacts facts_;
  Editor editor_;
  std::multimap<Value, Value> flows_;
  std::vector<std::tuple<const Op*, size_t, Clamp>> masks_to_add_;
};

}  // namespace

void mask_clamped_loads(ir::Function& function) {
  const auto may_clamp = [&](const Op& op) {
    return (op.code == Opcode::RemI || op.code == Opcode::Select || op.code == Opcode::MinI) &&
           function.type(op.result()).size() > 1;
  };
  if (has_op(function.body, Opcode::LoadPtr) && has_op(function.body, may_clamp))
    ClampRemover(function).run();
}

}  // namespace anytile::transform
