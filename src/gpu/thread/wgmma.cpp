// Matrix products on Hopper's tensor cores. Starting one and waiting for it are separate steps.
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Value;
using Step = ChannelStep::Kind;

/// Of one partial sum. The depth is cuBLAS's, and the width leaves registers for the accumulator.
constexpr int64_t kPartialDepth = 128, kPartialColumns = 128;

/// Of each thread. Behind a smaller product, the compiler does better by mixing the work before and after it.
constexpr int64_t kSumsThatTakeLong = 64;

}  // namespace

struct ThreadLowering::Operands {
  ProductShape shape;
  Layout layout;    ///< Of the accumulator.
  int64_t columns;  ///< Of one instruction.
  std::array<Wgmma::Factor, 2> factors = {};
  std::optional<Fragment> left = {};  ///< In place of the first of those.

  Expr left_words(uint32_t position, int64_t depth) const {
    const uint32_t wanted = position / shape.columns * shape.depth + depth;
    uint32_t element = 0;
    for (uint32_t rest = wanted; rest != 0; rest &= rest - 1)
      element |= left->layout.registers.source_of(rest & -rest);
    return format("{} + {}", left->registers.name, element * left->element().bytes() / 4);
  }

  /// In bytes, for a position in the accumulator. It is linear in the position's bits, so parts add.
  int64_t start(size_t factor, uint32_t position, int64_t depth) const {
    const int64_t across = factor == 0 ? position / shape.columns : position % shape.columns;
    return factors[factor].is_depth_major ? factors[factor].matrix.start_of(depth, across)
                                          : factors[factor].matrix.start_of(across, depth);
  }
};

Wgmma::Factor ThreadLowering::stage_factor(const Op& op, size_t factor, std::optional<size_t> channel) {
  const Value value = op.operands[factor];
  if (is_read_in_place(value)) {
    const SharedTile tile = staged_tile(value);
    return {tile.buffer, tile.base, schedule_.pipeline.loads.at(kernel_.sources[value].held).matrix,
            schedule_.pipeline.is_depth_major(kernel_, op, factor)};
  }
  // Keep contiguous what the threads already hold together, if wgmma can read it that way.
  const ir::Type& tile = type(value);
  const int64_t rows = tile.shape[tile.rank() - 2], columns = tile.shape.back();
  const Layout layout = natural_layout(value);
  const uint32_t nearest =
      layout.registers.bits() > 0 && (layout.registers.bases[0] == 1 || layout.registers.bases[0] == columns)
          ? layout.registers.bases[0]
          : layout.lanes.bases[0];
  const bool rows_are_inner = tile.element.bytes() == 2 ? nearest >= columns : factor == 1;
  const SwizzledMatrix matrix{rows_are_inner ? rows : columns, rows_are_inner ? columns : rows,
                              tile.element.bytes()};
  const SharedTile shared{add_buffer({.bytes = matrix.bytes(),
                                      .alignment = kSwizzleAlignment,
                                      .channel = channel,
                                      .stays_on_chip = true}),
                          matrix.offsets(rows_are_inner)};
  write_shared(shared, tile.element, layout, prepared_elements(value, layout));
  return {shared.buffer, "0", matrix, rows_are_inner == (factor == 1)};
}

/// Starts adding a run of the depth to `into`, which stands for the accumulator's registers from `first` on.
void ThreadLowering::issue(const Op& op, const Operands& operands, const Registers& into, int64_t first,
                           int64_t first_depth, int64_t depths, bool overwrites) {
  const int64_t step = kWgmmaDepthBytes / type(op.operands[0]).element.bytes();
  const auto& turns = schedule_.pipeline.turns;
  open(ScopeKind::Plain, "");
  if (!overwrites) add(Pin{into});
  if (turns.contains(&op)) add(Sync{Sync::Kind::TakeTurn});
  add(Sync{Sync::Kind::BeginProducts});
  for (int64_t depth = first_depth; depth < first_depth + depths; depth += step)
    for (int64_t r = 0; r < into.count; r += operands.columns / 2) {
      const uint32_t position = operands.layout.registers(first + r);
      Wgmma product{into, r, operands.columns, operands.factors[0], operands.factors[1]};
      product.overwrites = overwrites && depth == first_depth;
      product.types = factor_types(function(), op);
      product.b.offset += format(" + {}", operands.start(1, position, depth));
      if (operands.left)
        product.a_words = operands.left_words(position, depth);
      else
        product.a.offset += format(" + {}", operands.start(0, position, depth));
      add(std::move(product));
    }
  add(Sync{Sync::Kind::CommitProducts});
  if (std::ranges::any_of(turns, [&](const auto& turn) { return turn.second == &op; }))
    add(Sync{Sync::Kind::PassTurn});
  close();
}

void ThreadLowering::add_partial_sums(const Op& op, const Operands& operands, const Registers& sums) {
  for (int64_t depth = 0; depth < operands.shape.depth; depth += kPartialDepth)
    for (int64_t first = 0; first < sums.count; first += operands.columns / 2) {
      const Registers part{fresh("part"), {ir::Scalar::F32}, operands.columns / 2};
      add(part);
      issue(op, operands, part, first, depth, std::min(operands.shape.depth, kPartialDepth), true);
      running_.push_back({&op, part});
      finish_products(running_.size());
      repeat(part.count, 1,
             [&](const Expr& r) { emit("{} += {};", sums.at(format("{} + {}", first, r)), part.at(r)); });
      add(Pin{sums});  // or the next part would start first, in yet more registers
    }
}

void ThreadLowering::lower_wgmma(const Op& op) {
  const PipelinePlan& plan = schedule_.pipeline;
  const ProductShape shape = product_shape(function(), op);
  const Layout& layout = layouts_.operations.at(&op);
  const bool in_parts = needs_partial_sums(function(), op), overlapped = is_in_overlapped_loop(op),
             overwrites = !in_parts && dataflow().splat(op.operands[2]) == 0;
  const int64_t own_columns = ((layout.registers.reach() | layout.lanes.reach()) & (shape.columns - 1)) + 1;
  Operands operands{shape, layout, std::min(own_columns, in_parts ? kPartialColumns : kWgmmaMaxColumns)};

  const ir::Element factor_type = type(op.operands[0]).element, sum_type = type(op.result()).element;
  if (plan.left_in_registers.contains(op.result())) {
    const Layout wanted = wgmma_factor_layout(shape, factor_type.bytes(), schedule_.threads);
    operands.left =
        fill_packed(fresh("left"), factor_type.scalar, wanted, prepared_elements(op.operands[0], wanted));
    if (plan.left_may_repeat.contains(op.result())) {
      const Registers kept = operands.left->registers;
      operands.left = declare_fragment(fresh("left"), factor_type, wanted, true);
      add(Shuffle{operands.left->registers, kept, "r", format("thread % {}", schedule_.threads.lanes)});
    }
    add(Pin{operands.left->registers});
  }
  const Fragment sums = overlapped   ? *fragments_[op.operands[2]]
                        : overwrites ? declare_fragment(name(op.result()), sum_type, layout)
                                     : fill_fragment(name(op.result()), sum_type, layout,
                                                     prepared_elements(op.operands[2], layout));
  std::optional<size_t> channel;
  if (!is_read_in_place(op.operands[1]) || !(operands.left || is_read_in_place(op.operands[0])))
    channel = open_thread_channel(true);
  for (size_t i = operands.left ? 1 : 0; i < 2; ++i) {
    operands.factors[i] = stage_factor(op, i, channel);
    LinearMap by_group{{layout.warps.bases.begin() + exponent_of(kWarpsInGroup), layout.warps.bases.end()}};
    for (uint32_t& base : by_group.bases) base = operands.start(i, base, 0);
    operands.factors[i].offset =
        let("u32", "factor", format("{} + {}", operands.factors[i].offset, by_group.spell("group")));
  }
  if (channel)
    for (const Step step : {Step::Commit, Step::Wait}) add(ChannelStep{step, *channel});

  if (in_parts) {
    add_partial_sums(op, operands, sums.registers);
  } else {
    issue(op, operands, sums.registers, 0, 0, shape.depth, overwrites);
    if (!overlapped) running_.push_back({&op, sums.registers});
  }
  if (channel || !layouts_.tiles.at(op.result()).same_threads(layout)) finish_products(running_.size());
  if (channel) add(ChannelStep{Step::Release, *channel});
  bind(op.result(), sums);
}

void ThreadLowering::await_products_for(const Op& op) {
  if (running_.empty() || op.family() == ir::Family::Rearrange ||
      dataflow().block_of(op) != dataflow().block_of(*running_[0].op))
    return;
  bool needs_all = op.family() == ir::Family::Terminator || op.is_loop() || analysis::may_jump_out(op);
  size_t needed = 0;
  const auto note_uses = [&](const Op& user) {
    for (const Value operand : user.operands)
      for (size_t i = needed; operand && i < running_.size(); ++i)
        if (kernel_.sources[operand].held == running_[i].op->result()) needed = i + 1;
  };
  note_uses(op);
  for (const ir::Block& region : op.regions)
    ir::walk(region, [&](const Op& inner) {
      note_uses(inner);
      needs_all |=
          is_product(inner) || (inner.code == ir::Opcode::LoadView && staged_.contains(inner.result()));
    });
  if (needs_all) needed = running_.size();
  if (needed > 0 && running_[needed - 1].hides_work) add(Sync{Sync::Kind::KeepOrder});
  finish_products(needed);
  for (RunningProduct& product : running_)
    product.hides_work |= op.code == ir::Opcode::Reduce && product.sums.count >= kSumsThatTakeLong;
}

void ThreadLowering::finish_products(size_t count) {
  if (count == 0) return;
  add(Sync{Sync::Kind::WaitForProducts, static_cast<int64_t>(running_.size() - count)});
  for (const RunningProduct& product : std::span(running_).first(count)) {
    add(Pin{product.sums});
    for (const LoadBatch* batch : product.releases) release(*batch, product.op);
  }
  running_.erase(running_.begin(), running_.begin() + static_cast<int64_t>(count));
}

}  // namespace anytile::codegen::gpu
