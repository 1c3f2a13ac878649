// Matrix products. Both factors reach the multipliers through a channel in shared memory.
#include "codegen/gpu/thread_lowering.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Value;
using Step = ChannelStep::Kind;

/// Steps of depth whose reads the compiler may schedule together.
constexpr int64_t kUnrolledDepth = 16;
/// Of one partial sum. The depth is cuBLAS's, and the width leaves registers for the accumulator.
constexpr int64_t kPartialDepth = 128, kPartialColumns = 128;

/// From the accumulator's positions to those of a factor at depth zero, and from a depth to the same.
std::pair<LinearMap, LinearMap> factor_positions(ProductShape shape, size_t factor) {
  const ir::Shape extents = factor == 0 ? ir::Shape{shape.batch, shape.rows, shape.depth}
                                        : ir::Shape{shape.batch, shape.depth, shape.columns};
  LinearMap from_sums;
  const auto append = [&](const std::vector<uint32_t>& bits) {
    from_sums.bases.insert(from_sums.bases.end(), bits.begin(), bits.end());
  };
  append(factor == 1 ? axis_bits(extents, 2) : std::vector<uint32_t>(exponent_of(shape.columns)));
  append(factor == 0 ? axis_bits(extents, 1) : std::vector<uint32_t>(exponent_of(shape.rows)));
  append(axis_bits(extents, 0));
  return {from_sums, {axis_bits(extents, 2 - factor)}};
}

}  // namespace

size_t ThreadLowering::open_thread_channel(bool feeds_wgmma) {
  program_.channels.push_back({.feeds_wgmma = feeds_wgmma});
  add(ChannelStep{Step::Acquire, program_.channels.size() - 1});
  return program_.channels.size() - 1;
}

void ThreadLowering::lower_scalar_product(const Op& op) {
  const ProductShape shape = product_shape(function(), op);
  const Layout& layout = layouts_.operations.at(&op);
  const ir::Element factor_type = type(op.operands[0]).element, result_type = type(op.result()).element;
  const ir::Scalar working = working_type(result_type.scalar);

  const size_t channel = open_thread_channel(false);
  std::array<SharedTile, 2> tiles;
  std::array<Layout, 2> wanted;
  std::array<LinearMap, 2> depth_offsets;
  for (const size_t i : {0, 1}) {
    const auto [from_sums, from_depth] = factor_positions(shape, i);
    const Layout written = natural_layout(op.operands[i]);
    wanted[i] = layout.then(from_sums);
    tiles[i] = {add_buffer({.bytes = type(op.operands[i]).size() * factor_type.bytes(), .channel = channel}),
                exchange_offsets(written, wanted[i], factor_type.bytes(), true)};
    depth_offsets[i] = from_depth.then(tiles[i].offsets);
    write_shared(tiles[i], factor_type, written, prepared_elements(op.operands[i], written));
  }
  add(ChannelStep{Step::Commit, channel});

  const Elements initial = prepared_elements(op.operands[2], layout);
  const Fragment sums = fill_fragment(fresh("sums"), {working}, layout, [&](const Layout& in, const Expr& r) {
    return widen(result_type.scalar, initial(in, r));
  });
  add(ChannelStep{Step::Wait, channel});
  const int64_t unrolled = layout.register_count() <= 128 ? std::min(shape.depth, kUnrolledDepth) : 1;
  const Expr outer = fresh("k");
  open(ScopeKind::Plain, format("for (u32 {0} = 0; {0} < {1}; {0} += {2})", outer, shape.depth, unrolled));
  repeat(unrolled, 1, [&](const Expr& inner) {
    std::array<Fragment, 2> factors;
    for (const size_t i : {0, 1})
      factors[i] =
          read_shared(tiles[i], factor_type, wanted[i].compact(),
                      format("{} ^ {}", depth_offsets[i].spell(outer), depth_offsets[i].spell(inner)));
    repeat(layout.register_count(), 1, [&](const Expr& r) {
      const auto factor = [&](size_t i, ir::Attr sign) {
        return format("({}){}", c_type({working}),
                      widen(factor_type.scalar, factors[i].at(wanted[i], r), op.attrs.flag(sign)));
      };
      const Expr a = factor(0, ir::Attr::Signed), b = factor(1, ir::Attr::SignedRhs),
                 sum = sums.registers.at(r);
      if (ir::is_float(working))
        emit("{} = fma({}, {}, {});", sum, a, b, sum);
      else
        emit("{} += {} * {};", sum, a, b);
    });
  });
  close();
  add(ChannelStep{Step::Release, channel});
  bind(op.result(),
       working == result_type.scalar
           ? sums
           : fill_fragment(name(op.result()), result_type, layout, [&](const Layout& in, const Expr& r) {
               return narrow(result_type.scalar, sums.at(in, r));
             }));
}

Wgmma::Factor ThreadLowering::stage_factor(const Op& op, size_t factor, size_t channel) {
  const Value value = op.operands[factor];
  if (const auto staged = staged_.find(kernel_.sources[value].held); staged != staged_.end()) {
    const StagedTile& tile = staged->second;
    return {tile.buffer, format("{} * {}", stages_[tile.channel], program_.buffers[tile.buffer].bytes),
            schedule_.pipeline.loads.at(staged->first).matrix,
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
  const SharedTile shared{add_buffer({matrix.bytes(), kSwizzleAlignment, channel}),
                          matrix.offsets(rows_are_inner)};
  write_shared(shared, tile.element, layout, prepared_elements(value, layout));
  return {shared.buffer, "0", matrix, rows_are_inner == (factor == 1)};
}

void ThreadLowering::lower_wgmma(const Op& op) {
  const ProductShape shape = product_shape(function(), op);
  const Layout& layout = layouts_.operations.at(&op);
  const ir::Scalar scalar = type(op.operands[0]).scalar();
  const bool overlapped = is_in_overlapped_loop(op);
  const auto is_staged = [&](size_t factor) {
    return staged_.contains(kernel_.sources[op.operands[factor]].held);
  };

  const std::optional<size_t> channel =
      is_staged(0) && is_staged(1) ? std::nullopt : std::optional(open_thread_channel(true));
  const std::array factors{stage_factor(op, 0, channel.value_or(0)),
                           stage_factor(op, 1, channel.value_or(0))};
  if (channel) add(ChannelStep{Step::Commit, *channel});
  const Fragment sums = overlapped ? *fragments_[op.operands[2]]
                                   : fill_fragment(name(op.result()), {ir::Scalar::F32}, layout,
                                                   prepared_elements(op.operands[2], layout));
  if (channel) add(ChannelStep{Step::Wait, *channel});

  // `position` is in the accumulator. Offsets are linear in its bits, so the warpgroup's part adds.
  const auto start = [&](size_t factor, uint32_t position, int64_t depth) {
    const int64_t across = factor == 0 ? position / shape.columns : position % shape.columns;
    return factors[factor].is_depth_major ? factors[factor].matrix.start_of(depth, across)
                                          : factors[factor].matrix.start_of(across, depth);
  };
  std::array<Expr, 2> bases;
  for (const size_t i : {0, 1}) {
    LinearMap by_group{{layout.warps.bases.begin() + exponent_of(kWarpsInGroup), layout.warps.bases.end()}};
    for (uint32_t& base : by_group.bases) base = start(i, base, 0);
    bases[i] = let("u32", "factor", format("{} + {}", factors[i].offset, by_group.spell("group")));
  }

  const bool in_parts = needs_partial_sums(function(), op);
  const int64_t own_columns = ((layout.registers.reach() | layout.lanes.reach()) & (shape.columns - 1)) + 1;
  const int64_t columns = std::min(own_columns, in_parts ? kPartialColumns : kWgmmaMaxColumns);
  // Adds the accumulator's registers from `first` on, over a run of the depth, to `into`.
  const auto issue = [&](const Registers& into, int64_t first, int64_t first_depth, int64_t depths) {
    open(ScopeKind::Plain, "");
    add(Pin{into});
    add(Sync{Sync::Kind::BeginProducts});
    for (int64_t depth = first_depth; depth < first_depth + depths;
         depth += kWgmmaDepthBytes / ir::byte_size(scalar))
      for (int64_t r = 0; r < into.count; r += columns / 2) {
        Wgmma product{into, r, columns, scalar, factors[0], factors[1]};
        product.a.offset = format("{} + {}", bases[0], start(0, layout.registers(first + r), depth));
        product.b.offset = format("{} + {}", bases[1], start(1, layout.registers(first + r), depth));
        add(std::move(product));
      }
    add(Sync{Sync::Kind::CommitProducts});
    if (!overlapped) {
      add(Sync{Sync::Kind::WaitForProducts});
      add(Pin{into});
    }
    close();
  };
  if (!in_parts) issue(sums.registers, 0, 0, shape.depth);
  for (int64_t depth = 0; in_parts && depth < shape.depth; depth += kPartialDepth)
    for (int64_t first = 0; first < layout.register_count(); first += columns / 2) {
      const Registers part{fresh("part"), {ir::Scalar::F32}, columns / 2};
      add(part);
      repeat(part.count, 1, [&](const Expr& r) { emit("{} = 0;", part.at(r)); });
      issue(part, first, depth, std::min(shape.depth, kPartialDepth));
      repeat(part.count, 1, [&](const Expr& r) {
        emit("{} += {};", sums.registers.at(format("{} + {}", first, r)), part.at(r));
      });
    }
  if (channel) add(ChannelStep{Step::Release, *channel});
  bind(op.result(), sums);
}

}  // namespace anytile::codegen::gpu
