#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/early_addresses.h"
#include "gpu/transform/scheduling_passes.h"
#include "gpu/transform/staged_tiles.h"
#include "gpu/transform/tensor_access.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

using transform::Rewriter;

/// With more, or narrower ones, an accumulator's threads would not have their parts of each.
constexpr int64_t kMostPieces = 4, kNarrowestPiece = 64;

/// The largest buffer of a pipeline that TMA fills in `loop`, and that is idle after it.
Value buffer_to_borrow(const KernelAnalysis& kernel, const Op& loop) {
  const analysis::Dataflow& dataflow = kernel.dataflow;
  Value largest;
  for (const Op& wait : loop.body().ops) {
    if (wait.code != Opcode::ConsumerWait || !dataflow.definition(wait.operands[0])->attrs.has(Attr::Bytes))
      continue;
    const std::vector<const Op*>& users = dataflow.users(wait.operands[0]);
    const auto may_hold_a_stage = [&](const Op* user) {
      return user->code == Opcode::ConsumerWait && dataflow.ancestor_in(dataflow.block_of(*user), loop);
    };
    if (std::ranges::any_of(users, may_hold_a_stage)) continue;
    for (const Op* user : users)
      if (user->code == Opcode::AllocShared &&
          bytes_of(kernel.type(user->result())) >=
              (largest ? bytes_of(kernel.type(largest)) : kSwizzleAlignment))
        largest = user->result();
  }
  return largest;
}

class Borrower {
 public:
  Borrower(ir::Function& function, const Target& target)
      : kernel_(function),
        target_(target),
        editor_(function),
        needs_(kernel_.dataflow),
        steering_(loads_that_steer(kernel_.dataflow)) {}

  void run() {
    transform::for_each_block(kernel_.function.body, [&](const ir::Block& block) {
      Value buffer;
      for (const Op& op : block.ops) {
        if (op.is_loop())
          buffer = transform::has_op(op.body(), is_wgmma) ? buffer_to_borrow(kernel_, op) : Value{};
        if (buffer && may_start_early(op)) borrow(op, buffer);
      }
    });
    editor_.apply();
  }

 private:
  bool may_start_early(const Op& op) const {
    return op.code == Opcode::LoadView && !op.is_atomic() && !op.attrs.flag(Attr::Follows) &&
           !steering_.contains(&op) && kernel_.type(op.operands[0]).padding_bits() == 0 &&
           kernel_.type(op.operands[0]).scalar() == kernel_.type(op.result()).scalar() &&
           kernel_.type(op.result()).scalar() != Scalar::I1 && needs_.to_issue(op) == Need::OneThread;
  }

  void borrow(const Op& load, Value buffer) {
    const auto described = describe_to_tma(kernel_, target_, load);
    const auto* access = std::get_if<TensorAccess>(&described);
    if (!access || !access->is_known_to_host) return;
    ir::Type piece = kernel_.type(load.result());
    const size_t axis = piece.rank() - 1;
    const int64_t pieces = ceil_div(bytes_of(piece), bytes_of(kernel_.type(buffer)));
    if (pieces > 1 && (pieces > kMostPieces || piece.shape[axis] / pieces < kNarrowestPiece)) return;
    piece.shape[axis] /= pieces;
    const ir::Type shared =
        ir::Type::shared(piece.element, piece.shape, offsets_along(piece, access->order[0]));
    const std::optional<Box> box = largest_box(shared, *access);
    if (!box) return;
    ir::Attributes map = box->attributes(*access);
    map.set(Attr::AType, number(piece.scalar()));

    Rewriter out = editor_.before(load);
    std::vector<Value> tiles;
    for (int64_t i = 0; i < pieces; ++i) {
      Op part = load;
      if (pieces > 1)
        out.narrow_view_access(kernel_.dataflow, load, part, {axis, pieces, out.constant(Scalar::I32, i)});
      tiles.push_back(load_through(out, part, buffer, shared, map));
    }
    for (size_t first = 0; first + 1 < tiles.size(); first += 2) {
      ir::Type joined = out.type(tiles[first]);
      joined.shape[axis] *= 2;
      tiles.push_back(
          out.make(Opcode::Cat, {tiles[first], tiles[first + 1]}, joined, {{Attr::Axis, number(axis)}}));
    }
    editor_.replace_uses(load.result(), tiles.back());
  }

  Value load_through(Rewriter& out, const Op& load, Value buffer, const ir::Type& shared,
                     const ir::Attributes& map) const {
    const Value pipeline = pipeline_of(kernel_.dataflow, buffer);
    const auto stage = [&](Value number) {
      return out.make(Opcode::SharedView, {out.make(Opcode::Stage, {buffer, number}, kernel_.type(buffer))},
                      shared);
    };
    const Value filled =
        out.make(Opcode::ProducerAcquire, {pipeline}, i32_type(), {{Attr::Bytes, bytes_of(shared)}});
    std::vector<Value> operands{
        out.make(Opcode::TensorMap, {load.operands[0], Value{}}, {ir::Type::Kind::TensorMap}, map),
        stage(filled), Value{}};
    operands.insert(operands.end(), load.list().begin(), load.list().end());
    out.add(Opcode::TmaLoad, operands);
    out.add(Opcode::ProducerCommit, {pipeline});
    const Value ready = out.make(Opcode::ConsumerWait, {pipeline}, i32_type());
    const Value tile =
        out.make(Opcode::SharedLoad, {stage(ready)}, ir::Type::tile(shared.element, shared.shape));
    out.add(Opcode::ConsumerRelease, {pipeline});
    return tile;
  }

  const KernelAnalysis kernel_;
  const Target& target_;
  transform::Editor editor_;
  ProducerNeeds needs_;
  std::set<const Op*> steering_;
};

}  // namespace

void borrow_stages(ir::Function& kernel, PassContext& context) {
  if (!context.target.has_tma || !transform::has_op(kernel.body, is_wgmma)) return;
  Borrower(kernel, context.target).run();
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
