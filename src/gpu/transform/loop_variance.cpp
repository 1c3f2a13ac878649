#include "gpu/transform/loop_variance.h"

#include "gpu/layout/mma_layouts.h"

#include "support/support.h"

namespace anytile::gpu {
namespace {

enum class Extent : uint8_t { EveryElement, SomeElements };

class Variance {
 public:
  explicit Variance(const KernelAnalysis& kernel) : kernel_(kernel), dataflow_(kernel.dataflow) {}

  bool is_new(Value value, const Op* loop, Extent extent) {
    const Value tile = value ? kernel_.sources[value].tile : value;
    if (!tile) return false;
    // A tile that is asked about again, by way of itself, gets the answer no.
    const auto [entry, is_first] = known_.try_emplace({tile, loop, extent}, false);
    if (is_first) entry->second = work_out(tile, loop, extent);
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
    if (loop_around(dataflow_, *op) != loop) return false;
    if (is_mma(*op) || op->code == Opcode::SharedLoad) return true;
    if (op->code == Opcode::If)
      return std::ranges::all_of(op->regions, [&](const ir::Block& branch) {
        return also(passed(branch, Opcode::Yield, op->results, tile));
      });
    if (op->code == Opcode::For) {
      const auto slot = std::ranges::find(op->results, tile) - op->results.begin();
      return also(op->list()[slot]) && is_new(op->carried()[slot], op, extent);
    }
    if (op->code == Opcode::Cat) return std::ranges::all_of(op->operands, also);
    if (op->code == Opcode::Extract && extent == Extent::EveryElement) return also(op->operands[0]);
    if (op->code == Opcode::Reduce) return is_new(op->operands[0], loop, Extent::SomeElements);
    if (op->code == Opcode::Select && extent == Extent::EveryElement)
      return also(op->operands[1]) && also(op->operands[2]);
    return op->is_elementwise() && std::ranges::any_of(op->operands, also);
  }

  const KernelAnalysis& kernel_;
  const analysis::Dataflow& dataflow_;
  std::map<std::tuple<Value, const Op*, Extent>, bool> known_;
};

}  // namespace

bool is_made_anew(const KernelAnalysis& kernel, const Op& user, Value value) {
  return Variance(kernel).is_new(value, loop_around(kernel.dataflow, user), Extent::EveryElement);
}

}  // namespace anytile::gpu
