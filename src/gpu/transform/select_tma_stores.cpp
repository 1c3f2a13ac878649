#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/scheduling_passes.h"
#include "gpu/transform/shared_budget.h"
#include "gpu/transform/tensor_access.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

/// Whether each warp has 16 whole rows of a matrix, or of some of its columns, as wgmma leaves them.
bool is_like_an_accumulator(const ir::Type& tile) {
  const auto inner =
      std::find_if(tile.shape.rbegin(), tile.shape.rend(), [](int64_t extent) { return extent > 1; });
  if (!tile.layout || inner == tile.shape.rend()) return false;
  const auto row = static_cast<uint32_t>(*inner);
  return tile.layout->lanes == LinearMap{{2, 4, row, 2 * row, 4 * row}} &&
         tile.layout->registers.source_of(1) != 0 && tile.layout->registers.source_of(8 * row) != 0;
}

/// The tile that `value` is a reshape of, from before any conversion to the layout that suits the threads'
/// own stores.
Value unconverted(const analysis::Dataflow& dataflow, Value value) {
  const Op* op = dataflow.definition(value);
  const bool keeps_positions = op && (op->code == Opcode::Reshape || op->code == Opcode::ConvertLayout);
  return keeps_positions ? unconverted(dataflow, op->operands[0]) : value;
}

bool is_ordered(const Op& op) { return op.attrs.flag(Attr::Follows) || op.attrs.flag(Attr::Precedes); }

std::variant<ir::Attributes, Obstacle> tensor_map_for(const KernelAnalysis& kernel, const Target& target,
                                                      const Op& store, const ir::Type& tile) {
  const auto described = describe_to_tma(kernel, target, store);
  if (const auto* obstacle = std::get_if<Obstacle>(&described)) return *obstacle;
  const auto& access = std::get<TensorAccess>(described);
  const int64_t bytes = tile.element.bytes(), columns = std::min(tile.shape[access.order[0]], 128 / bytes);
  const LinearMap warps = tile.layout.value_or(Layout{}).warps;
  if (access.order[0] < access.order[1] || warps.ignored() != 0 || (warps.reach() & (columns - 1)) != 0 ||
      columns * bytes < 32)
    return Obstacle{"its rows are not those of the accumulator",
                    "store to an array whose last axis is contiguous, at least 32 bytes of a row at a time"};
  // A store in a loop over tiles follows only itself, and that one has long finished.
  if (is_ordered(store) &&
      transform::has_op(kernel.function.body, [&](const Op& op) { return &op != &store && is_ordered(op); }))
    return Obstacle{"it is ordered with another access",
                    "store once, to an array that the kernel does not read"};
  const analysis::ViewAxis row = analysis::accessed_view(kernel.dataflow, store).axes[access.order[0]];
  if (kernel.facts.divisibility(row.extent) * bytes < kVectorBytes)
    return Obstacle{"its rows are not a multiple of 16 bytes long, and TMA would write past their ends",
                    "pad the array's rows to a multiple of 16 bytes"};
  if (!access.is_known_to_host)
    return Obstacle{"its array or its strides are not arguments", "pass one array, and index it"};
  ir::Attributes attrs = Box{columns, kStoreBoxRows, columns * bytes}.attributes(access);
  attrs.set(Attr::AType, number(kernel.type(store.operands[1]).scalar()));
  return attrs;
}

/// A shallow pipeline gains more from another stage.
bool has_room_for_boxes(const KernelAnalysis& kernel, const Target& target) {
  constexpr int64_t kEnoughStages = 4;
  const SharedBudget budget = shared_budget(kernel);
  const int64_t boxes = consumer_threads(kernel.function).warps * kStoreBoxesPerWarp * kStoreBoxBytes;
  const bool costs_the_last_stage = budget.stages_in(target.shared_bytes) >= kEnoughStages &&
                                    budget.stages_in(target.shared_bytes - boxes) < kEnoughStages;
  return budget.stages_in(target.shared_bytes - boxes) > 0 &&
         !(budget.stage_bytes > 0 && costs_the_last_stage);
}

}  // namespace

void select_tma_stores(ir::Function& kernel, PassContext& context) {
  if (!transform::has_op(kernel.body, Opcode::WarpSpecialize) || !transform::has_op(kernel.body, is_wgmma))
    return;
  const KernelAnalysis analysis(kernel);
  const bool has_room = has_room_for_boxes(analysis, context.target);
  transform::Editor editor(kernel);
  ir::walk(kernel.body, [&](const Op& op) {
    if (op.code != Opcode::StoreView) return;
    const Value source = unconverted(analysis.dataflow, op.operands[0]);
    ir::Type tile = kernel.type(op.operands[0]);
    tile.layout = kernel.type(source).layout;
    if (!is_like_an_accumulator(tile)) return;
    auto map = tensor_map_for(analysis, context.target, op, tile);
    if (!has_room) map = Obstacle{"the loads' stages need the shared memory more", ""};
    if (const auto* obstacle = std::get_if<Obstacle>(&map))
      return context.note(op, "the store is not done by TMA", *obstacle);
    transform::Rewriter out = editor.before(op);
    std::vector<Value> operands{
        kernel.type(source) == tile ? source : out.make(Opcode::Reshape, {source}, tile),
        out.make(Opcode::TensorMap, {op.operands[1], Value{}}, {ir::Type::Kind::TensorMap},
                 std::get<ir::Attributes>(map))};
    operands.insert(operands.end(), op.list().begin(), op.list().end());
    out.add(Opcode::TmaStore, operands);
    set_flag(out.last().attrs, Attr::Follows, op.attrs.flag(Attr::Follows));
    editor.erase(op);
  });
  editor.apply();
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
