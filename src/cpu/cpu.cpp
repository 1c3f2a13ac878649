#include "cpu/cpu.h"

#include "cpu/entry.h"
#include "cpu/helpers.h"
#include "cpu/loops.h"
#include "cpu/operations.h"
#include "cpu/rules.h"
#include "cpu/transposes.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// Before vectorising, gcc would copy what follows a select into both of its arms, and turn short loops into
/// calls. In some versions the pragma resets other flags, so those that matter are repeated.
constexpr const char* kSettings = R"(#ifndef __clang__
#pragma GCC optimize("no-thread-jumps", "no-tree-pre", "no-tree-loop-distribute-patterns", "vect-cost-model=dynamic")
#pragma GCC optimize("tree-vectorize", "fp-contract=off", "no-strict-aliasing", "no-math-errno", "no-trapping-math")
#endif
)";

/// Hands each operation to its lowering, and carries tiles through control flow.
class KernelLowering final : public Code {
 public:
  KernelLowering(const analysis::Dataflow& dataflow, const Target& target, Inspector* inspector)
      : Code(dataflow), context_{*this, target, inspector}, strips_(find_strips(dataflow)) {
    context_.keeps_order = is_all_in_one_order(dataflow);
    for (const Strip& strip : strips_)
      for (const Op* op : strip.ops) strip_of_[op] = &strip;
  }

  std::string lower_kernel(std::string_view entry) {
    return write_entry(context_, mmas_, entry, [&] { lower_block(function().body); });
  }

 private:
  void lower_op(const Op& op) override {
    if (const auto found = strip_of_.find(&op); found != strip_of_.end())
      return &op == found->second->ops.back() ? lower_strip(*found->second) : void();
    if (op.is_loop()) polls_.before_loop(op);
    if (op.code == Opcode::For) return mmas_.around_loop(op, [&] { Lowering::lower_op(op); });
    Lowering::lower_op(op);
  }

  void lower_strip(const Strip& strip) {
    note_variable(context_.first_row = fresh("row"), "i64");
    open(ScopeKind::Plain,
         format("for (i64 {0} = 0; {0} < {1}; {0} += {2})", context_.first_row, strip.rows, strip.height));
    context_.strip = &strip;
    for (const Op* op : strip.ops) {
      set_location(op->location);
      lower_tile_op(*op);
    }
    context_.strip = nullptr;
    close();
  }

  void lower_tile_op(const Op& op) override {
    if (op.is_atomic()) return lower_atomic(context_, polls_, op);
    switch (op.code) {
      case Opcode::LoadView: return lower_view_load(context_, op);
      case Opcode::StoreView: return lower_view_store(context_, op);
      case Opcode::LoadPtr:
      case Opcode::StorePtr: return lower_pointer_access(context_, op);
      case Opcode::Reduce:
      case Opcode::Scan: return lower_reduction(context_, op);
      case Opcode::MmaF:
      case Opcode::MmaI: return mmas_.lower(op);
      case Opcode::Cat: return lower_cat(context_, op);
      default: return rules_.lower(op);
    }
  }

  void jump(JumpKind kind) override { statement(std::string(jump_statement(kind))); }

  void start_iteration(const Op& loop) override {
    polls_.start_iteration(loop);
    if (const auto found = context_.trips.find(&loop); found != context_.trips.end())
      emit("++{};", found->second);
  }

  /// A loop-carried tile has two buffers, so that all such tiles can be assigned at once. The result of a
  /// branch needs only the spare one.
  void declare_tile(Value value) override {
    const ir::Type& tile = type(value);
    const Op* definition = dataflow().definition(value);
    const bool is_of_branch = definition && definition->code == Opcode::If;
    const Buffer spare = context_.tiles.allocate(tile.element, tile.shape);
    context_.tiles.bind(value, {name(value), spare.strides, !is_of_branch});
    emit("{0} *{1} = {2}, *{1}_spare = {3};", c_type(tile.element), name(value),
         is_of_branch ? "0" : context_.tiles.allocate(tile.element, tile.shape).pointer, spare.pointer);
    for (const Expr& variable : {name(value), name(value) + "_spare"})
      note_variable(variable, format("{}*", c_type(tile.element)));
  }

  void alias_tile(Value value, Value variable) override {
    context_.tiles.buffer(value) = context_.tiles.buffer(variable);
  }

  void assign_tiles(std::span<const analysis::Flow> flows) override {
    std::vector<std::string> switches;
    for (const analysis::Flow& flow : flows) {
      const Buffer variable = *context_.tiles.buffer(flow.to);
      const std::optional<Buffer> source = context_.tiles.buffer(flow.from);
      const bool lies_alike = source && source->is_row_major(type(flow.to).shape);
      if (lies_alike && source->pointer == variable.pointer) continue;
      const Expr spare = variable.pointer + "_spare";
      // A tile that a branch yields is unchanged until the branch runs again, so the result can point to it.
      const bool borrows = lies_alike && !variable.is_own;
      if (!borrows) fill(context_, {spare, variable.strides}, flow.from);
      const std::string_view element = c_type(type(flow.to).element);
      switches.push_back(
          variable.is_own
              ? format("{{ {0}* old = {1}; {1} = {2}; {2} = old; }}", element, variable.pointer, spare)
              : format("{} = ({}*){};", variable.pointer, element, borrows ? source->pointer : spare));
    }
    for (std::string& text : switches) statement(std::move(text));
  }

  Context context_;
  Rules rules_{context_};
  Mmas mmas_{context_};
  Polls polls_{*this};
  const std::vector<Strip> strips_;
  std::map<const Op*, const Strip*> strip_of_;
};

}  // namespace

GeneratedKernel generate(const ir::Function& function, const Target& target, Inspector* inspector) {
  if (inspector) inspector->on_cpu_kernel(function);
  const analysis::Dataflow dataflow(function);
  KernelLowering lowering(dataflow, target, inspector);
  GeneratedKernel kernel;
  kernel.plan.entry = entry_symbol(function.name);
  const std::string code = lowering.lower_kernel(kernel.plan.entry);
  kernel.plan.workspace_bytes = lowering.workspace_bytes();
  kernel.plan.is_persistent = !analysis::may_wait_for_other_blocks(function);
  std::vector<Helper> helpers = lowering.helpers();
  for (const std::vector<Helper>& more :
       {maths_helpers(), vector_helpers(target), half_helpers(target), tile_helpers(), Polls::helpers()})
    helpers.insert(helpers.end(), more.begin(), more.end());
  kernel.source = kSettings + prelude(Dialect::C, code, helpers) + code;
  return kernel;
}

}  // namespace anytile::codegen::cpu
