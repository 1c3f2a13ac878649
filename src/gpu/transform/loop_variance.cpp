#include "gpu/transform/loop_variance.h"

#include "support/support.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

enum class Extent : uint8_t { EveryElement, SomeElements };

class Variance {
 public:
  Variance(const KernelAnalysis& kernel, const PipelinePlan& plan)
      : kernel_(kernel), dataflow_(kernel.dataflow), plan_(plan) {}

  const Op* loop_around(const Op& op) const {
    const Op* owner = dataflow_.owner(dataflow_.block_of(op));
    return !owner || owner->is_loop() ? owner : loop_around(*owner);
  }

  bool is_new(Value value, const Op* loop, Extent extent) {
    const Value held = value ? kernel_.sources[value].held : value;
    if (!held) return false;
    // A tile that is asked about again, by way of itself, gets the answer no.
    const auto [entry, is_first] = known_.try_emplace({held, loop, extent}, false);
    if (is_first) entry->second = work_out(held, loop, extent);
    return entry->second;
  }

 private:
  /// What the end of `block` passes to the one of `slots` that is `value`.
  static Value passed(const ir::Block& block, Opcode end, std::span<const Value> slots, Value value) {
    const Op& last = block.ops.back();
    return last.code == end ? last.operands[std::ranges::find(slots, value) - slots.begin()] : Value{};
  }

  bool work_out(Value tile, const Op* loop, Extent extent) {
    const auto also = [&](Value other) { return is_new(other, loop, extent); };
    const Op* op = dataflow_.definition(tile);
    if (!op)
      return loop && dataflow_.block_of(tile) == &loop->body() &&
             also(passed(loop->body(), Opcode::Continue, loop->carried(), tile));
    if (loop_around(*op) != loop) return false;
    if (is_product(*op) || plan_.loads.contains(tile)) return true;
    if (op->code == Opcode::If)
      return std::ranges::all_of(op->regions, [&](const ir::Block& branch) {
        return also(passed(branch, Opcode::Yield, op->results, tile));
      });
    if (op->code == Opcode::For) {
      const auto slot = std::ranges::find(op->results, tile) - op->results.begin();
      return also(op->list()[slot]) && is_new(op->carried()[slot], op, extent);
    }
    if (op->code == Opcode::Reduce) return is_new(op->operands[0], loop, Extent::SomeElements);
    if (op->code == Opcode::Select && extent == Extent::EveryElement)
      return also(op->operands[1]) && also(op->operands[2]);
    return op->is_elementwise() && std::ranges::any_of(op->operands, also);
  }

  const KernelAnalysis& kernel_;
  const analysis::Dataflow& dataflow_;
  const PipelinePlan& plan_;
  std::map<std::tuple<Value, const Op*, Extent>, bool> known_;
};

}  // namespace

bool is_made_anew(const KernelAnalysis& kernel, const PipelinePlan& plan, const Op& user, Value value) {
  Variance variance(kernel, plan);
  return variance.is_new(value, variance.loop_around(user), Extent::EveryElement);
}

}  // namespace anytile::codegen::gpu
