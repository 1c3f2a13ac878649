#include "analysis/block_dependence.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kTileWorthPrefetching = 16384;
/// In bytes. Half of it comes too late, and three times it is evicted before its use.
constexpr int64_t kPrefetchDistance = 4 << 20;

/// Works values out once more, for the tile block that is `distance` further along x.
class LaterBlock {
 public:
  LaterBlock(ir::Function& kernel, const analysis::Dataflow& dataflow, const ir::ValueMap<uint8_t>& axes,
             int64_t distance)
      : dataflow_(dataflow), axes_(axes), distance_(distance), clones_(kernel) {}

  bool varies(Value value) const { return value && (axes_[value] & analysis::kAlongX) != 0; }

  /// Only arithmetic is safe to do for a tile block that may not exist.
  bool can_have(Value value) {
    if (!varies(value) || !seen_.insert(value).second) return true;
    const Op* op = dataflow_.definition(value);
    return op && op->family() <= ir::Family::Pure && op->regions.empty() &&
           !dataflow_.function().type(value).is_shared() &&
           (is_scalar(dataflow_.function().type(value)) || !dataflow_.function().type(value).is_tile()) &&
           std::ranges::all_of(op->operands, [&](Value operand) { return can_have(operand); });
  }

  Value get(Value value, transform::Rewriter& out) {
    if (!varies(value) || clones_[value] != value) return clones_[value];
    const Op& op = *dataflow_.definition(value);
    for (const Value operand : op.operands) get(operand, out);
    if (op.code == Opcode::BlockId)
      clones_.bind(value, out.binary(Opcode::AddI, value, out.constant(Scalar::I32, distance_)));
    else
      out.append(clones_.clone(op));
    return clones_[value];
  }

 private:
  const analysis::Dataflow& dataflow_;
  const ir::ValueMap<uint8_t>& axes_;
  int64_t distance_;
  transform::Cloner clones_;
  std::set<Value> seen_;
};

}  // namespace

void prefetch_later_blocks(ir::Function& kernel, PassContext& context) {
  if (context.target.dialect != Dialect::Cuda || transform::has_op(kernel.body, is_wgmma)) return;
  const analysis::Dataflow dataflow(kernel);
  const ir::ValueMap<uint8_t> axes = analysis::block_dependence(kernel);
  transform::Editor editor(kernel);
  ir::walk(kernel.body, [&](const Op& op) {
    if (op.code != Opcode::LoadView || kernel.type(op.result()).size() < kTileWorthPrefetching ||
        loop_around(dataflow, op))
      return;
    LaterBlock later(kernel, dataflow, axes, ceil_div(kPrefetchDistance, bytes_of(kernel.type(op.result()))));
    std::vector<Value> operands{op.operands[0]};
    operands.insert(operands.end(), op.list().begin(), op.list().end());
    if (std::ranges::none_of(operands, [&](Value value) { return later.varies(value); }) ||
        !std::ranges::all_of(operands, [&](Value value) { return later.can_have(value); }))
      return;
    transform::Rewriter out = editor.after(op);
    for (Value& operand : operands) operand = later.get(operand, out);
    out.add(Opcode::PrefetchView, operands);
  });
  editor.apply();
}

}  // namespace anytile::gpu
