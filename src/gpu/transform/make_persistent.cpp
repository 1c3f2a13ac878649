#include "analysis/block_dependence.h"
#include "analysis/memory_effects.h"
#include "gpu/ir/tile_blocks.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/roles.h"
#include "gpu/transform/scheduling_passes.h"
#include "gpu/transform/work_trend.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

using analysis::dependence_of;
using analysis::kAlongX;
using analysis::kAlongY;

/// In bytes. Smaller tiles gain less from L2 than their CTAs lose by waiting for each other.
constexpr int64_t kWorthMulticasting = 8 << 10;

struct TileScheduler {
  Rasterisation order;
  /// Tile blocks differ in how much they do, so each CTA should claim its next when it is free.
  bool is_uneven = false;
  bool is_reversed = false;  ///< The longest go first, so that the CTAs end together.
  int64_t cluster = 1;       ///< With 2, neighbours run in step and multicast the tiles that both load.
};

Value destination_of(const Op& op) {
  return op.code == Opcode::TmaLoad || op.code == Opcode::CopyView ? op.operands[1]
         : op.code == Opcode::CopyPtr                              ? op.operands[2]
                                                                   : Value{};
}

/// Judged by what the producer does for each tile block.
TileScheduler choose_scheduler(const ir::Function& kernel, PassContext& context) {
  const ir::Function producer = producer_program(kernel);
  const analysis::Dataflow dataflow(producer);
  const ir::ValueMap<uint8_t> axes = analysis::block_dependence(producer);
  bool is_uneven = false, can_work_out_neighbour = true, may_share = false;
  std::array<int64_t, 4> looped_bytes{};  // By which of x and y they vary along.
  ir::walk(producer.body, [&](const Op& op) {
    if (op.family() == ir::Family::Control) {
      is_uneven |= dependence_of(axes, op.deciding_operands()) != 0;
      can_work_out_neighbour &=
          dependence_of(axes, op.results) == 0 && (!op.is_loop() || dependence_of(axes, op.carried()) == 0);
    } else if (destination_of(op) && loop_around(dataflow, op)) {
      looped_bytes[dependence_of(axes, op.operands) & (kAlongX | kAlongY)] +=
          bytes_of(producer.type(destination_of(op)));
      may_share |=
          op.code == Opcode::TmaLoad && bytes_of(producer.type(destination_of(op))) >= kWorthMulticasting &&
          std::ranges::none_of(op.list(), [&](Value index) { return dataflow.grid_axis(index) == 0; });
    }
  });
  const bool is_free = !analysis::may_wait_for_other_blocks(kernel);
  // The CTAs of a tile block's pieces run in step whatever it does.
  const bool has_pieces = kernel.attrs.has(Attr::Pieces);
  is_uneven &= !has_pieces;
  const bool can_pair = has_pieces || (is_free && !is_uneven && can_work_out_neighbour);
  if (context.choices.cluster > (can_pair ? 2 : 1))
    fail("kernel '{}' cannot have a cluster of {}: {}", kernel.name, context.choices.cluster,
         can_pair ? "its blocks share their loads in pairs" : "its blocks may not run in step");
  const bool is_asked_for = can_pair && may_share && context.hint(kernel.attrs, "num_cta_in_cga") >= 2;
  if (is_asked_for) context.followed_hints.insert("num_cta_in_cga");
  const bool should_pair =
      has_pieces || is_asked_for || (can_pair && may_share && consumer_threads(kernel).warps > kWarpsInGroup);
  return {.order = {.is_grouped = is_free && looped_bytes[kAlongX] > 0,
                    // Neighbours then have the larger tile in common.
                    .is_y_fastest = is_free && looped_bytes[kAlongY] > 0 &&
                                    looped_bytes[kAlongX] > looped_bytes[kAlongY]},
          .is_uneven = is_free && is_uneven,
          .is_reversed = is_free && is_uneven && !work_falls_with_block_id(producer),
          .cluster = pinned_or(context.choices.cluster, should_pair ? 2 : 1)};
}

/// Has the producer also work out what the other CTA of its cluster loads, and tells each `tma_load` whether
/// that is the same tile.
class Multicaster {
 public:
  /// With no `neighbour`, the other CTA has another piece of the same tile block.
  Multicaster(ir::Function& kernel, const std::optional<BlockCoordinates>& neighbour, Value is_paired)
      : kernel_(kernel),
        dataflow_(kernel),
        axes_(neighbour ? analysis::block_dependence(kernel)
                        : analysis::dependence_on(kernel, Opcode::Special)),
        editor_(kernel),
        theirs_(kernel),
        neighbour_(neighbour),
        is_paired_(is_paired) {}

  void run() {
    ir::walk(kernel_.body, [&](Op& op) {
      if (op.code != Opcode::TmaLoad) return;
      std::vector<Value> scalars(op.list().begin(), op.list().end());
      const analysis::View view =
          analysis::resolve_view(dataflow_, dataflow_.definition(op.operands[0])->operands[0]);
      scalars.push_back(view.base);
      for (const analysis::ViewAxis& axis : view.axes)
        scalars.insert(scalars.end(), {axis.extent.value, axis.stride.value});
      std::erase_if(scalars, [&](Value value) { return !value || axes_[value] == 0; });
      if ((!neighbour_ && !scalars.empty()) || !cut_in_half(op)) return;
      for (const Value value : scalars) work_out(value);
      transform::Rewriter out = editor_.before(op);
      Value is_same = is_paired_;
      for (const Value value : scalars)
        is_same = out.binary(
            Opcode::AndI, is_same,
            out.compare(ir::Predicate::Equal, as_integer(out, value), as_integer(out, theirs_[value])));
      op.operands[2] = is_same;
    });
    editor_.apply();
  }

 private:
  static Value as_integer(transform::Rewriter& out, Value value) {
    return out.type(value).element.is_pointer ? out.convert(Opcode::PtrToInt, value, Scalar::I64) : value;
  }

  /// Each CTA loads half of the boxes, so there must be at least two.
  bool cut_in_half(const Op& load) {
    ir::Attributes& map = transform::Editor::modify(*dataflow_.definition(load.operands[0])).attrs;
    if (map.get(Attr::Swizzle) == 0) return false;
    const ir::Shape& shape = kernel_.type(load.operands[1]).shape;
    ir::Integers box = map.integers(Attr::Box);
    const int64_t inner = shape[map.integers(Attr::Order)[0]], outer = shape[map.integers(Attr::Order)[1]];
    if (inner > box[0]) return true;
    if (outer < 16) return false;
    box[1] = std::min(box[1], outer / 2);
    map.set(Attr::Box, box);
    return true;
  }

  void work_out(Value value) {
    if (!value || axes_[value] == 0 || theirs_[value] != value) return;
    const Op& op = *dataflow_.definition(value);
    if (op.code == Opcode::BlockId && neighbour_) {
      for (size_t axis = 0; axis < 3; ++axis) theirs_.bind(op.results[axis], (*neighbour_)[axis].value);
      return;
    }
    for (const Value operand : op.operands) work_out(operand);
    editor_.after(op).append(theirs_.clone(op));
  }

  ir::Function& kernel_;
  const analysis::Dataflow dataflow_;
  const ir::ValueMap<uint8_t> axes_;
  transform::Editor editor_;
  transform::Cloner theirs_;
  std::optional<BlockCoordinates> neighbour_;
  Value is_paired_;
};

/// There is one claim after each tile block, so the last brings the counter round to zero.
void add_dynamic_scheduler(ScalarBuilder& out, Val count, const std::function<void(Val)>& body) {
  const Val pipeline =
      out.add(Opcode::Pipeline, {}, {{ir::Type::Kind::Pipeline}},
              {{Attr::Copy, number(Copy::Forward)}, {Attr::MinStages, 2}, {Attr::Stages, 2}})[0];
  const Val last = count - 1, first = out.special(Special::CtaX);
  std::vector<ir::Block> regions;
  regions.push_back(out.region({i32_type()}, [&](std::span<const Val> carried) {
    const Val claimed = out.add(Opcode::Forward, {pipeline, carried[0]}, {i32_type()})[0];
    out.add(Opcode::If, {less(last, claimed)}, {}, {},
            {out.region([&] { out.add(Opcode::Break, {}); }), out.region([] {})});
    body(claimed);
    out.add(Opcode::Continue,
            {out.special(Special::Ctas) + out.add(Opcode::ClaimTile, {last}, {i32_type()})[0]});
  }));
  out.add(Opcode::Loop, {first}, {}, {}, std::move(regions));
}

}  // namespace

void make_persistent(ir::Function& kernel, PassContext& context) {
  if (!has_producer(kernel)) return;
  const TileScheduler scheduler = choose_scheduler(kernel, context);
  ScalarBuilder out(kernel);
  out.stand_for(kernel.body.ops.front());
  std::vector<Value> declared;
  for (const Op& op : kernel.body.ops)
    if (declares_for_producer(op, declared)) out.append(op);

  const BlockCoordinates grid = grid_size(out);
  const auto add_body = [&](Val block) {
    const BlockCoordinates own = scheduler.order.locate(block, grid);
    if (kernel.attrs.has(Attr::Pieces)) {
      Multicaster(kernel, std::nullopt, out.constant(Scalar::I1, 1).value).run();
    } else if (scheduler.cluster > 1) {
      // A launch with an odd number of tile blocks has no clusters.
      const Val is_paired = less(out.i32(1), out.special(Special::ClusterSize));
      Multicaster(kernel, scheduler.order.locate(block ^ 1, grid), is_paired.value).run();
    }
    std::erase_if(kernel.body.ops,
                  [&](const Op& op) { return !op.results.empty() && contains(declared, op.result()); });
    add_tile_block(out, std::move(kernel.body.ops), own);
  };
  const Val count = grid[0] * grid[1] * grid[2];
  const auto add_in_order = [&](Val number) {
    add_body(scheduler.is_reversed ? count - 1 - number : number);
  };
  if (context.target.is_standalone) {
    set_flag(kernel.attrs, Attr::Uneven, scheduler.is_uneven);
    add_round_scheduler(out, add_in_order);
  } else if (scheduler.is_uneven) {
    add_dynamic_scheduler(out, count, add_in_order);
  } else {
    add_static_scheduler(out, count, add_in_order);
  }
  out.add(Opcode::Return, {});
  kernel.body.ops = out.finish();
  kernel.attrs.set(Attr::Persistent, 1);
  if (scheduler.cluster > 1) kernel.attrs.set(Attr::Cluster, scheduler.cluster);
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
