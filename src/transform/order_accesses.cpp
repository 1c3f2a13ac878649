// Tokens are written as variables, which `construct_ssa` then threads through loops and branches.
#include "analysis/memory_effects.h"
#include "analysis/views.h"
#include "support/support.h"
#include "transform/front_end.h"
#include "transform/passes.h"

namespace anytile::transform {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Semantics;
using ir::Value;

class Orderer {
 public:
  Orderer(ir::Function& function, const std::map<size_t, Aliasing>& parameters)
      : function_(function), parameters_(parameters), effects_(function) {}

  /// Returns the token that waits for nothing.
  Value run() {
    std::vector<Op> ops{{Opcode::MakeToken, {}, {new_token()}}};
    const Value start = ops[0].result();
    acquired_ = declare(start, ops);
    last_atomic_ = declare(start, ops);
    groups_[kNoParameter];
    for (const auto& [index, aliasing] : parameters_) groups_[aliasing.group].overlaps |= aliasing.overlaps;
    for (auto& [number, group] : groups_) {
      group.last_write = declare(start, ops);
      group.all_accesses = declare(start, ops);
    }
    order(function_.body, {});
    function_.body.ops.insert(function_.body.ops.begin(), ops.begin(), ops.end());
    return start;
  }

 private:
  /// The group of globals and allocations. Every kernel has it, so it also orders prints.
  static constexpr size_t kNoParameter = SIZE_MAX;

  struct Group {
    Value last_write, all_accesses;
    bool overlaps = false;
  };

  /// For each store that need not wait for its loop's earlier iterations, the token that it waits for
  /// instead.
  using IndependentStores = std::map<const Op*, Value>;

  Value new_token() { return function_.new_value(ir::Type::token()); }

  Value declare(Value value, std::vector<Op>& out) {
    return out.emplace_back(assignment(new_token(), value)).result();
  }

  Value join(std::vector<Value> tokens, std::vector<Op>& out) {
    return out.emplace_back(Op{Opcode::JoinTokens, std::move(tokens), {new_token()}}).result();
  }

  bool is_ordered(const Op& op) const {
    return op.is_access() || (op.family() == ir::Family::Effect && !op.results.empty() &&
                              function_.type(op.result()).is_token());
  }

  /// The alias groups that `op` may touch: all of them, if it derives from no parameter.
  std::set<size_t> groups_of(const Op& op) const {
    std::set<size_t> numbers;
    if (op.is_access())
      for (const size_t origin : effects_.origins(analysis::accessed_location(op)))
        numbers.insert(parameters_.at(origin).group);
    if (numbers.empty())
      for (const auto& [number, group] : groups_) numbers.insert(number);
    return numbers;
  }

  /// A store is independent if it is the loop's only access to its array, at an index that is the counter.
  IndependentStores find_independent_stores(const Op& loop, std::vector<Op>& out) {
    std::map<size_t, int> accesses;
    ir::walk(loop.body(), [&](const Op& op) {
      if (is_ordered(op))
        for (const size_t number : groups_of(op)) ++accesses[number];
    });
    IndependentStores stores;
    for (const Op& op : loop.body().ops) {
      if (op.code != Opcode::StoreView || op.is_atomic() || !contains(op.list(), loop.body().arguments[0]))
        continue;
      const std::set<size_t> numbers = groups_of(op);
      const Group& group = groups_.at(*numbers.begin());
      if (numbers.size() == 1 && accesses[*numbers.begin()] == 1 && !group.overlaps &&
          function_.type(analysis::accessed_location(op)).steps.empty())
        stores[&op] = declare(group.all_accesses, out);
    }
    return stores;
  }

  void order(ir::Block& block, const IndependentStores& independent) {
    std::vector<Op> out;
    for (Op& op : block.ops) {
      const IndependentStores inner =
          op.code == Opcode::For ? find_independent_stores(op, out) : IndependentStores{};
      for (ir::Block& region : op.regions) order(region, inner);
      if (is_ordered(op))
        add_ordered(op, independent.contains(&op) ? independent.at(&op) : Value{}, out);
      else
        out.push_back(std::move(op));
    }
    block.ops = std::move(out);
  }

  void add_ordered(Op op, Value before_loop, std::vector<Op>& out) {
    const auto semantics = op.attrs.get<Semantics>(ir::Attr::Semantics);
    const bool reads = op.family() == ir::Family::Read,
               acquires = semantics == Semantics::Acquire || semantics == Semantics::AcquireRelease ||
                          op.code == Opcode::WaitForPrerequisites,
               releases = semantics == Semantics::Release || semantics == Semantics::AcquireRelease;
    const std::set<size_t> numbers = groups_of(op);

    std::vector<Value> awaited{acquired_};
    if (op.is_atomic()) awaited.push_back(last_atomic_);
    for (const auto& [number, group] : groups_)
      if (releases || numbers.contains(number))
        awaited.push_back(before_loop ? before_loop : reads ? group.last_write : group.all_accesses);
    op.operands[ir::info(op.code).single_operands() - 1] = join(std::move(awaited), out);
    const Value done = op.results.back();
    out.push_back(op);

    for (const size_t number : numbers) {
      const Group& group = groups_.at(number);
      const Value all = reads || before_loop ? join({group.all_accesses, done}, out) : done;
      out.push_back(assignment(group.all_accesses, all));
      if (!reads) out.push_back(assignment(group.last_write, all));
    }
    if (acquires) out.push_back(assignment(acquired_, done));
    if (op.is_atomic()) out.push_back(assignment(last_atomic_, done));
  }

  ir::Function& function_;
  const std::map<size_t, Aliasing>& parameters_;
  const analysis::MemoryEffects effects_;
  std::map<size_t, Group> groups_;
  Value acquired_, last_atomic_;
};

/// Removes duplicates and `start` from each join of tokens, and bypasses the joins that are left with at most
/// one.
void shorten_joins(ir::Function& function, Value start) {
  ir::ValueMap<Value> same(function);
  ir::walk(function.body, [&](Op& op) {
    for (Value& operand : op.operands)
      if (operand && same[operand]) operand = same[operand];
    if (op.code != Opcode::JoinTokens) return;
    std::set<Value> tokens(op.operands.begin(), op.operands.end());
    tokens.erase(start);
    if (tokens.size() > 1)
      op.operands.assign(tokens.begin(), tokens.end());
    else
      same[op.result()] = tokens.empty() ? start : *tokens.begin();
  });
}

}  // namespace

void order_accesses(ir::Function& function, const std::map<size_t, Aliasing>& parameters) {
  const Value start = Orderer(function, parameters).run();
  construct_ssa(function);
  shorten_joins(function, start);
  remove_dead_code(function);
}

}  // namespace anytile::transform
