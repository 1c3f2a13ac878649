#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/product_forms.h"
#include "gpu/transform/thread_shape.h"
#include "support/support.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Ops = std::vector<const Op*>;

/// What a thread needs besides the two accumulators and the delayed factor.
constexpr int64_t kOtherRegisters = 32;

/// A loop's body, sorted for rotating. `delayed` repeats operations of the other parts, which may then be
/// dead.
struct Parts {
  Ops head;                   ///< Up to the first product.
  Ops delayed;                ///< The second product, and the loads of its factors.
  Ops early;                  ///< What can run beside it.
  Ops late;                   ///< What needs its result, or would overwrite its factor.
  std::vector<Value> inputs;  ///< What `delayed` takes from the others.
  size_t slot = 0;            ///< Of the carried value that the second product gives.
};

bool uses_any(const Op& op, const std::set<Value>& values) {
  bool uses = std::ranges::any_of(op.operands, [&](Value value) { return values.contains(value); });
  for (const ir::Block& region : op.regions)
    for (const Op& inner : region.ops) uses |= uses_any(inner, values);
  return uses;
}

/// `seed` and all that the operations of `block` make from it.
std::set<Value> made_from(const ir::Block& block, Value seed) {
  std::set<Value> values{seed};
  for (const Op& op : block.ops)
    if (uses_any(op, values)) values.insert(op.results.begin(), op.results.end());
  return values;
}

class Splitter {
 public:
  Splitter(const KernelAnalysis& kernel, const Op& loop, int warps)
      : kernel_(kernel), dataflow_(kernel.dataflow), loop_(loop), body_(loop.body()), warps_(warps) {}

  std::optional<Parts> run() {
    const Op& next = body_.ops.back();
    Ops products;
    bool is_plain = dataflow_.splat(loop_.operands[2]) == 1 && next.code == Opcode::Continue;
    ir::walk(body_, [&](const Op& op) {
      if (is_product(op)) products.push_back(&op);
      is_plain &= &op == &next || !(op.family() == ir::Family::Write || op.is_atomic() ||
                                    (dataflow_.block_of(op) == &body_ && analysis::may_jump_out(op)));
    });
    if (!is_plain || products.size() != 2 || !fit(*products[0], *products[1])) return std::nullopt;
    const Op &first = *products[0], &second = *products[1];
    if (dataflow_.users(second.result()) != Ops{&next} ||
        !made_from(body_, first.result()).contains(second.operands[0]))
      return std::nullopt;
    parts_.slot = std::ranges::find(next.operands, second.result()) - next.operands.begin();
    const std::set<Value> needs_second = made_from(body_, loop_.carried()[parts_.slot]);
    if (uses_any(first, needs_second) || !delay(second)) return std::nullopt;

    Ops conversions;
    for (const Op& op : body_.ops) {
      if (&op == &second || &op == &next) continue;
      const bool makes_factor = op.family() == ir::Family::Convert && is_only_for_delayed(op.result());
      (uses_any(op, needs_second) ? parts_.late
       : &op <= &first            ? parts_.head
       : makes_factor             ? conversions
                                  : parts_.early)
          .push_back(&op);
    }
    parts_.late.insert(parts_.late.end(), conversions.begin(), conversions.end());
    return parts_;
  }

 private:
  bool fit(const Op& first, const Op& second) const {
    const ir::Function& function = kernel_.function;
    for (const Op* product : {&first, &second})
      if (dataflow_.block_of(*product) != &body_ || why_not_wgmma(function, *product) ||
          needs_partial_sums(function, *product))
        return false;
    int64_t bytes = 0;
    for (const Value value : {first.result(), second.result(), second.operands[0]})
      bytes += function.type(value).size() * function.type(value).element.bytes();
    return bytes / 4 / (int64_t{32} * warps_) + kOtherRegisters <= register_budget(warps_).compute;
  }

  bool is_only_for_delayed(Value value) const {
    return std::ranges::all_of(dataflow_.users(value), [&](const Op* user) {
      return contains(parts_.delayed, user) && (is_product(*user) || is_only_for_delayed(user->result()));
    });
  }

  /// False if a tile would have to be loaded twice.
  bool delay(const Op& product) {
    gather(product);
    return std::ranges::all_of(parts_.delayed, [&](const Op* op) {
      return op->code != Opcode::LoadView || is_only_for_delayed(op->result());
    });
  }

  void gather(const Op& op) {
    for (const Value value : op.operands) {
      if (!value || dataflow_.block_of(value) != &body_ || contains(parts_.inputs, value)) continue;
      const Op* source = dataflow_.definition(value);
      const bool follows =
          source && (source->family() == ir::Family::Rearrange || source->code == Opcode::Constant ||
                     (source->family() == ir::Family::Pure && !kernel_.function.type(value).is_tile()) ||
                     (source->code == Opcode::LoadView && kernel_.sources.is_held(value) &&
                      kernel_.effects.is_stable(*source) && op.family() != ir::Family::Read));
      if (!follows)
        parts_.inputs.push_back(value);
      else if (!contains(parts_.delayed, source))
        gather(*source);
    }
    parts_.delayed.push_back(&op);
  }

  const KernelAnalysis& kernel_;
  const analysis::Dataflow& dataflow_;
  const Op& loop_;
  const ir::Block& body_;
  int warps_;
  Parts parts_;
};

/// Appends copies of operations to a block, with new values.
class Copier {
 public:
  Copier(ir::Function& function, ir::Block& block) : function_(function), block_(block) {}

  Value operator[](Value value) const { return renamed_.contains(value) ? renamed_.at(value) : value; }
  void bind(std::span<const Value> values, std::span<const Value> to) {
    for (size_t i = 0; i < values.size(); ++i) renamed_[values[i]] = to[i];
  }
  void copy(const Ops& ops) {
    for (const Op* op : ops) rename(block_.ops.emplace_back(*op));
  }

 private:
  void define(std::vector<Value>& values) {
    for (Value& value : values) {
      const Value fresh = function_.new_value(function_.type(value));
      renamed_[std::exchange(value, fresh)] = fresh;
    }
  }
  void rename(Op& op) {
    for (Value& value : op.operands) value = (*this)[value];
    for (ir::Block& region : op.regions) {
      define(region.arguments);
      for (Op& inner : region.ops) rename(inner);
    }
    define(op.results);
  }

  ir::Function& function_;
  ir::Block& block_;
  std::map<Value, Value> renamed_;
};

/// The new loop carries the old values, and then the inputs of the delayed part.
void rotate(const Op& loop, const Parts& parts, transform::Rewriter& out) {
  ir::Function& function = out.function();
  const std::vector<Value>& arguments = loop.body().arguments;
  const size_t old_count = loop.carried().size();
  const auto finish_previous = [&](ir::Block& block, std::span<const Value> state) {
    Copier previous(function, block);
    previous.bind(parts.inputs, state.subspan(old_count));
    previous.copy(parts.delayed);
    return previous[parts.delayed.back()->result()];
  };
  const auto iterate = [&](ir::Block& block, Value counter, std::span<const Value> state) {
    Copier current(function, block);
    current.bind({arguments.data(), 1}, {&counter, 1});
    current.bind(loop.carried(), state);
    current.copy(parts.head);
    if (state.size() > old_count)
      current.bind(loop.carried().subspan(parts.slot, 1), std::array{finish_previous(block, state)});
    current.copy(parts.early);
    current.copy(parts.late);
    std::vector<Value> next = loop.body().ops.back().operands;
    next.insert(next.end(), parts.inputs.begin(), parts.inputs.end());
    for (Value& value : next) value = current[value];
    next[parts.slot] = state[parts.slot];  // now dead
    return next;
  };
  const auto types_of = [&](std::span<const Value> values) {
    std::vector<ir::Type> types;
    for (const Value value : values) types.push_back(function.type(value));
    return types;
  };

  std::vector<ir::Block> branches(2);
  transform::Rewriter runs(function, branches[0]);
  runs.set_location(loop.location);
  const std::vector<Value> initial = iterate(branches[0], loop.operands[0], loop.list());
  ir::Block body;
  ir::Builder steady(function, body);
  steady.add_argument(function.type(arguments[0]));
  for (const ir::Type& type : types_of(initial)) steady.add_argument(type);
  steady.add(Opcode::Continue, iterate(body, body.arguments[0], std::span(body.arguments).subspan(1)));
  std::vector<Value> operands{runs.binary(Opcode::AddI, loop.operands[0], loop.operands[2]), loop.operands[1],
                              loop.operands[2]};
  operands.insert(operands.end(), initial.begin(), initial.end());
  std::vector<Value> results = runs.add(Opcode::For, operands, types_of(initial), loop.attrs, {body});
  results[parts.slot] = finish_previous(branches[0], results);
  results.resize(old_count);
  runs.add(Opcode::Yield, results);
  ir::Builder(function, branches[1]).add(Opcode::Yield, {loop.list().begin(), loop.list().end()});

  const Value has_trips = out.binary(Opcode::CmpI, loop.operands[0], loop.operands[1],
                                     {{ir::Attr::Predicate, static_cast<int64_t>(ir::Predicate::Less)},
                                      {ir::Attr::Signed, !loop.attrs.flag(ir::Attr::UnsignedCompare)}});
  out.add(Opcode::If, {has_trips}, {}, {}, std::move(branches));
  out.replace_results_of(loop);
}

}  // namespace

void rotate_loops(ir::Function& function, int warps) {
  const ir::Function original = function;
  const KernelAnalysis kernel(original);
  transform::rewrite(function, original, [&](const Op& op, transform::Rewriter& out) {
    const std::optional<Parts> parts =
        op.code == Opcode::For ? Splitter(kernel, op, warps).run() : std::nullopt;
    if (parts) rotate(op, *parts, out);
    return parts.has_value();
  });
  transform::remove_dead_code(function);
}

}  // namespace anytile::codegen::gpu
