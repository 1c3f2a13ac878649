// Loads and stores by TMA.
#include "gpu/layout/mma_layouts.h"
#include "gpu/lower/operations.h"
#include "gpu/lower/shared_memory.h"
#include "gpu/lower/tensor_maps.h"

namespace anytile::gpu {
namespace {

class TmaLoad {
 public:
  TmaLoad(Context& context, const Op& op)
      : context_(context),
        op_(op),
        map_(map_of(context, op)),
        type_(context.type(op.operands[1])),
        tile_(context.shared_tiles.at(op.operands[1])),
        pipeline_(context.pipelines.at(pipeline_of(context.kernel.dataflow, op.operands[1]))) {}

  void lower() {
    ThreadBuilder& out = context_.out;
    const Val map = current_map(context_, map_);
    const std::vector<Val> corner = corner_of(context_, op_);
    const Extents whole{extent(0), type_.rank() > 1 ? extent(1) : 1};
    if (!op_.operands[2]) return copy_boxes(map, whole, corner, tile_.base, false);

    const size_t axis = whole[0] > box(0) ? 0 : 1;
    Extents half = whole, second{};
    second[axis] = half[axis] /= 2;
    out.when(
        context_.scalars[op_.operands[2]],
        [&] {
          const Val rank = out.special(Special::CtaX) % 2;
          std::vector<Val> own = corner;
          own[axis] = own[axis] + rank * half[axis];
          copy_boxes(map, half, own, tile_.base + rank * start_of(second), true);
        },
        [&] { copy_boxes(map, whole, corner, tile_.base, false); });
  }

 private:
  using Extents = std::array<int64_t, 2>;  ///< Along the map's first two axes.

  int64_t tile_axis(size_t axis) const { return map_.attrs.integers(Attr::Order)[axis]; }
  int64_t extent(size_t axis) const { return type_.shape[tile_axis(axis)]; }
  int64_t box(size_t axis) const { return axis < type_.rank() ? map_.attrs.integers(Attr::Box)[axis] : 1; }

  int64_t start_of(Extents coordinates) const {
    uint32_t position = 0;
    for (size_t axis = 0; axis < std::min<size_t>(type_.rank(), 2); ++axis)
      position |= LinearMap{axis_bits(type_.shape, tile_axis(axis))}(coordinates[axis]);
    return int64_t{tile_.offsets(position)} * type_.element.bytes();
  }

  void copy_boxes(Val map, Extents extents, const std::vector<Val>& corner, Val start, bool multicasts) {
    ir::Attributes attrs = description_of(map_);
    set_flag(attrs, Attr::Multicast, multicasts);
    const Val full = get(pipeline_.filled) * kStageBarrierBytes;
    for (int64_t inner = 0; inner < extents[0]; inner += box(0))
      for (int64_t outer = 0; outer < extents[1]; outer += box(1)) {
        std::vector<Val> operands{map, tile_.buffer, start + start_of({inner, outer}), pipeline_.mbarriers,
                                  full};
        for (size_t axis = 0; axis < corner.size(); ++axis)
          operands.push_back(corner[axis] + (axis == 0 ? inner : axis == 1 ? outer : 0));
        context_.out.add(Opcode::BulkLoad, operands, {}, attrs);
      }
  }

  Context& context_;
  const Op &op_, &map_;
  const ir::Type& type_;
  const SharedTile& tile_;
  const PipelineState& pipeline_;
};

/// One instruction writes 16x16 elements of a warp's part of an accumulator. Each lane names 8 of a row.
void write_matrices(Context& context, const SharedTile& tile, Scalar scalar, const Layout& layout,
                    const Elements& elements) {
  ThreadBuilder& out = context.out;
  const std::vector<uint32_t>&lanes = layout.lanes.bases, &registers = layout.registers.bases;
  const Layout named{{}, {{lanes[2], lanes[3], lanes[4], registers[1], registers[2]}}, {}};
  const Val words = fill_fragment(out, "words", {scalar}, layout, elements, true).registers;
  const Val row = map_bits(named.lanes.then(tile.offsets), context.lane());
  out.repeat(layout.register_count(), 8, [&](Val r) {
    out.add(
        Opcode::StoreMatrices,
        {words, r / 2, tile.buffer, tile.base + (row ^ map_bits(layout.registers.then(tile.offsets), r)) * 2},
        {}, {{Attr::Count, 4}, {Attr::Bases, lane_offsets(tile, named, 2)}});
  });
}

}  // namespace

void lower_tma_load(Context& context, const Op& op) {
  in_leader(context, [&] { TmaLoad(context, op).lower(); });
}

/// Each warp sends its own rows, so warps never wait for each other.
void lower_tma_store(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const Op& map = map_of(context, op);
  const ir::Type& tile = context.type(op.operands[0]);
  const ir::Integers& order = map.attrs.integers(Attr::Order);
  const SwizzledMatrix box{map.attrs.integers(Attr::Box)[0], kStoreBoxRows, tile.element.bytes()};
  const LinearMap column_of = coordinate_map(tile.shape, order[0]),
                  row_of = coordinate_map(tile.shape, order[1]);
  if (!context.store_boxes)
    out.at_entry([&] {
      context.store_boxes = out.buffer(context.threads.warps * kStoreBoxesPerWarp * kStoreBoxBytes,
                                       kSwizzleAlignment, {}, {{Attr::Dedicated, 1}});
    });

  // The first registers and the lanes cover one box.
  std::vector<uint32_t> leading{1, static_cast<uint32_t>(8 * tile.shape[order[0]])};
  for (uint32_t column = 8; column < box.inner; column *= 2) leading.push_back(column);
  const Layout layout = context.layout_of(op.operands[0]).leading_with(leading);
  Layout part = layout;
  part.registers.bases = leading;
  LinearMap in_box = column_of.masked(box.inner - 1);
  for (int bit = 0; bit < in_box.bits(); ++bit)
    in_box.bases[bit] |= row_of.bases[bit] % box.outer * box.inner;

  if (op.attrs.flag(Attr::Follows)) {
    out.sync(Sync::FinishStores);
    context.kernel.function.attrs.has(Attr::Pieces) ? meet_other_piece(context, false)
                                                    : out.sync(Sync::Barrier);
  }
  const std::vector<Val> corner = corner_of(context, op);
  const Val warp = context.thread / context.threads.lanes;
  const int64_t per_box = part.register_count(), boxes = layout.register_count() / per_box;
  std::vector<std::vector<Val>> filled;  // If all boxes fit at once, one fence serves them.
  for (int64_t turn = 0; turn < boxes; ++turn) {
    const SharedTile shared{context.store_boxes, in_box.then(box.offsets(false)),
                            (warp * kStoreBoxesPerWarp + turn % kStoreBoxesPerWarp) * kStoreBoxBytes};
    if (turn == 0 || turn >= kStoreBoxesPerWarp) {
      out.sync(Sync::WaitStores, {{Attr::Pending, turn == 0 ? 0 : kStoreBoxesPerWarp - 1}});
      out.sync(Sync::Warp);
    }
    const Elements of_box = [&](const Layout& in, Val r) {
      return context.element(op.operands[0], layout, map_bits(layout.registers_for(in), r) + turn * per_box);
    };
    box.element_bytes == 2 ? write_matrices(context, shared, tile.scalar(), part, of_box)
                           : write_shared(context, shared, tile.element, part, of_box);

    std::vector<Val>& operands = filled.emplace_back(
        std::vector{context.tensor_maps.at(map.result()).host, shared.buffer, shared.base});
    for (size_t axis = 0; axis < corner.size(); ++axis) {
      const LinearMap& along = axis == 0 ? column_of : row_of;
      operands.push_back(axis > 1 ? corner[axis]
                                  : corner[axis] + map_bits(layout.warps.then(along), warp) +
                                        along(layout.registers(turn * per_box)));
    }
    if (boxes <= kStoreBoxesPerWarp && turn + 1 < boxes) continue;
    out.sync(Sync::ProxyFence);
    out.sync(Sync::Warp);
    out.when(equal(context.lane(), 0), [&] {
      for (const std::vector<Val>& store : std::exchange(filled, {}))
        out.add(Opcode::BulkStore, store, {}, description_of(map));
      out.sync(Sync::CommitStores);
    });
  }
}

}  // namespace anytile::gpu
