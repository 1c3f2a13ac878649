// The two ends of the TMA channels, products that stay in flight, and TMA stores.
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Value;
using Step = ChannelStep::Kind;

/// Each warp fills one box of a store while TMA reads another.
constexpr int64_t kStoreBoxesPerWarp = 2;
constexpr int64_t kStoreBoxBytes = 2048;

}  // namespace

/// The TMA channels and their buffers come first, so both roles number them alike.
void ThreadLowering::declare_pipeline() {
  const PipelinePlan& plan = schedule_.pipeline;
  stages_.resize(plan.batches.size());
  std::vector<size_t> first_buffers{0};
  for (size_t number = 0; number < plan.batches.size(); ++number) {
    const LoadBatch& batch = plan.batches[number];
    for (size_t i = 0; i < batch.loads.size(); ++i)
      staged_[batch.loads[i]] = {number, first_buffers[batch.channel] + i};
    if (batch.channel + 1 < first_buffers.size()) continue;
    first_buffers.push_back(first_buffers.back() + batch.loads.size());
    if (role_ != Role::Compute) continue;
    program_.channels.push_back({Channel::Transport::Tma, plan.channel_is_busy[batch.channel]});
    for (const Value tile : batch.loads) {
      const int64_t bytes = plan.loads.at(tile).matrix.bytes();
      add_buffer({round_up(bytes, kSwizzleAlignment), kSwizzleAlignment, batch.channel, true});
      program_.channels.back().bytes_per_stage += bytes;
    }
  }
  if (role_ != Role::Compute || !schedule_.blocks.is_drawn) return;
  program_.drawn_numbers = add_buffer({16, 16, program_.channels.size(), true});
  program_.channels.push_back({.transport = Channel::Transport::Tma, .stages = 2});
}

SharedTile ThreadLowering::staged_tile(Value value) const {
  const TileSources::Source& source = kernel_.sources[value];
  if (const auto copied = copied_.find(source.held); copied != copied_.end()) {
    SharedTile tile = copied->second;
    tile.offsets = source.positions.then(tile.offsets);
    return tile;
  }
  const auto [batch, buffer] = staged_.at(source.held);
  return {buffer, source.positions.then(schedule_.pipeline.loads.at(source.held).offsets()),
          format("{} * {}", stages_[batch], program_.buffers[buffer].bytes)};
}

size_t ThreadLowering::tensor_map_index(const TensorMapPlan& map) {
  if (!contains(program_.tensor_maps, map)) program_.tensor_maps.push_back(map);
  return std::ranges::find(program_.tensor_maps, map) - program_.tensor_maps.begin();
}

std::vector<Expr> ThreadLowering::tensor_coordinates(const Op& op, const TensorAccess& access) {
  std::vector<Expr> coordinates;
  for (const size_t axis : access.axes) {
    // A wild index must stay outside the array, not wrap back into it.
    const int64_t tile = type(analysis::accessed_tile(op)).shape[axis];
    coordinates.push_back(
        let("u32", "corner", format("min({}, {}u) * {}", scalar(op.list()[axis]), INT32_MAX / tile, tile)));
  }
  return coordinates;
}

void ThreadLowering::lower_staged_load(const Op& op) {
  const Value tile = op.result();
  const size_t number = staged_.at(tile).batch;
  const LoadBatch& batch = schedule_.pipeline.batches[number];
  if (tile == batch.loads.front())
    add(ChannelStep{role_ == Role::Compute ? Step::Wait : Step::Acquire, batch.channel,
                    stages_[number] = fresh("stage")});
  if (role_ == Role::Producer) {
    copy_boxes(op, stages_[number]);
    if (tile == batch.loads.back()) add(ChannelStep{Step::Commit, batch.channel});
  } else if (!is_read_in_place(tile)) {
    read_by_threads_.insert(tile);
    bind(tile, read_shared(staged_tile(tile), type(tile).element, layouts_.tiles.at(tile)));
  }
}

void ThreadLowering::copy_boxes(const Op& op, const Expr& stage) {
  const TensorAccess& access = schedule_.pipeline.loads.at(op.result());
  const SwizzledMatrix& matrix = access.matrix;
  const size_t buffer = staged_.at(op.result()).buffer;
  const auto copy = [&](std::array<int64_t, 2> extents, const std::vector<Expr>& corner, const Expr& start,
                        bool is_for_both) {
    for (int64_t inner = 0; inner < extents[0]; inner += access.map.box[0])
      for (int64_t outer = 0; outer < extents[1]; outer += access.map.box[1]) {
        std::vector<Expr> coordinates = corner;
        coordinates[0] += format(" + {}", inner);
        coordinates[1] += format(" + {}", outer);
        add(TensorCopy{tensor_map_index(access.map), coordinates, buffer,
                       format("{} + {}", start, matrix.start_of(inner, outer)),
                       program_.buffers[buffer].channel, is_for_both});
      }
  };
  const std::array whole{matrix.inner, matrix.outer};
  const std::vector<Expr> corner = tensor_coordinates(op, access);
  const Expr start = format("{} * {}", stage, program_.buffers[buffer].bytes);
  if (schedule_.blocks.cluster == 1 || !access.has_halves()) return copy(whole, corner, start, false);

  Expr is_shared = "cluster_size > 1";
  for (const Value index : op.list())
    if (neighbours_.contains(index))
      is_shared += format(" && {} == {}", scalar(index), neighbours_.at(index));
  const size_t axis = matrix.inner > matrix.panel_width() ? 0 : 1;
  std::array half = whole;
  half[axis] /= 2;
  std::vector<Expr> own_corner = corner;
  own_corner[axis] += format(" + cluster_rank * {}", half[axis]);
  open(ScopeKind::Plain, format("if ({})", is_shared));
  copy(half, own_corner,
       format("{} + cluster_rank * {}", start,
              axis == 0 ? matrix.start_of(half[0], 0) : matrix.start_of(0, half[1])),
       true);
  otherwise();
  copy(whole, corner, start, false);
  close();
}

/// Lowers `op` a second time, as the other block of the cluster would.
void ThreadLowering::define_for_neighbour(const Op& op) {
  for (size_t axis = 0; op.code == ir::Opcode::BlockId && axis < 3; ++axis)
    neighbours_[op.results[axis]] = format("neighbour_{}", "xyz"[axis]);
  if (op.code == ir::Opcode::BlockId) return;
  std::map<Value, Expr> own;
  for (const Value result : op.results)
    if (is_scalar(result) && varies_[result]) own[result] = scalar(result);
  if (own.empty()) return;
  std::map<Value, Expr> theirs;
  for (const auto& entry : own)
    emit("{} {};", c_type(type(entry.first).element), theirs[entry.first] = fresh("neighbours"));
  open(ScopeKind::Plain, "");
  exchange_scalars(neighbours_);
  Lowering::lower_op(op);
  for (const auto& [result, variable] : theirs) emit("{} = {};", variable, scalar(result));
  exchange_scalars(neighbours_);
  exchange_scalars(own);
  close();
  neighbours_.merge(theirs);
}

bool ThreadLowering::is_in_overlapped_loop(const Op& op) const {
  return schedule_.pipeline.overlapped_loops.contains(dataflow().owner(dataflow().block_of(op)));
}

/// TMA must not overtake the threads' own reads. Those that fed a finished product are done.
void ThreadLowering::release(const LoadBatch& batch, const Op* finished_product) {
  std::vector<const Op*> done;
  if (finished_product) done = kernel_.sources.loads_behind(dataflow(), finished_product->operands[0]);
  if (std::ranges::any_of(batch.loads, [&](Value tile) {
        return read_by_threads_.contains(tile) && !contains(done, dataflow().definition(tile));
      })) {
    add(Sync{Sync::Kind::PublishToAsync});
    add(Sync{Sync::Kind::Warp});
  }
  add(ChannelStep{Step::Release, batch.channel});
}

void ThreadLowering::release_after(const Op& op) {
  for (const LoadBatch& batch : schedule_.pipeline.batches) {
    if (batch.last_use != &op || is_in_overlapped_loop(op)) continue;
    if (running_.empty())
      release(batch);
    else
      running_.back().releases.push_back(&batch);
  }
}

void ThreadLowering::release_late(const Op& loop) {
  open(ScopeKind::Plain, format("if ({})", has_iterated_));
  for (const LoadBatch& batch : schedule_.pipeline.batches)
    if (dataflow().block_of(*batch.last_use) == &loop.body()) release(batch);
  close();
}

void ThreadLowering::finish_overlapped_iteration(const Op& loop) {
  add(Sync{Sync::Kind::WaitForProducts, std::ranges::count_if(loop.body().ops, is_product)});
  release_late(loop);
  emit("{} = 1;", has_iterated_);
}

void ThreadLowering::lower_overlapped_loop(const Op& op) {
  emit("u32 {} = 0;", has_iterated_ = fresh("has_iterated"));
  Lowering::lower_op(op);
  add(Sync{Sync::Kind::WaitForProducts});
  for (const Op& inner : op.body().ops)
    if (is_product(inner)) add(Pin{fragments_[inner.result()]->registers});
  release_late(op);
}

/// One instruction writes 16x16 elements of a warp's part of an accumulator. Each lane names 8 of a row.
void ThreadLowering::write_matrices(const SharedTile& tile, ir::Scalar scalar, const Layout& layout,
                                    const Elements& elements) {
  const std::vector<uint32_t>&lanes = layout.lanes.bases, &registers = layout.registers.bases;
  const LinearMap named =
      LinearMap{{lanes[2], lanes[3], lanes[4], registers[1], registers[2]}}.then(tile.offsets);
  const Registers words = fill_packed(fresh("words"), scalar, layout, elements).registers;
  const Expr own = let("u32", "row", named.spell("(thread % 32)"));
  repeat(layout.register_count(), 8, [&](const Expr& r) {
    add(MatrixStore{
        tile.buffer,
        format("{} + ({} ^ {}) * 2", tile.base, own, layout.registers.then(tile.offsets).spell(r)),
        format("{} + {} / 2", words.name, r), named.scaled(2)});
  });
}

/// Each warp sends its own rows, so warps never wait for each other.
void ThreadLowering::lower_tensor_store(const Op& op, const TensorAccess& access) {
  const Value tile = analysis::accessed_tile(op);
  const Layout& layout = layouts_.tiles.at(kernel_.sources[tile].held);
  const Elements elements = prepared_elements(tile, layout);
  const std::vector<Expr> corner = tensor_coordinates(op, access);
  const LinearMap column_of = coordinate_map(type(tile).shape, access.axes[0]),
                  row_of = coordinate_map(type(tile).shape, access.axes[1]);
  if (!store_buffer_)
    store_buffer_ = add_buffer({.bytes = schedule_.threads.warps * kStoreBoxesPerWarp * kStoreBoxBytes,
                                .alignment = kSwizzleAlignment,
                                .is_asynchronous = true});

  // The first registers and the lanes cover one box.
  const SwizzledMatrix& box = access.matrix;
  LinearMap in_box = column_of.masked(box.inner - 1);
  for (int bit = 0; bit < in_box.bits(); ++bit)
    in_box.bases[bit] |= row_of.bases[bit] % box.outer * box.inner;
  const int64_t per_box = box.inner * box.outer / schedule_.threads.lanes;
  Layout part = layout;
  part.registers.bases.resize(exponent_of(per_box));

  const Expr warp = format("(thread / {})", schedule_.threads.lanes),
             is_first_lane = format("if (thread % {} == 0)", schedule_.threads.lanes);
  std::vector<TensorCopy> filled;  // If all boxes fit at once, one fence serves them.
  for (int64_t first = 0; first < layout.register_count(); first += per_box) {
    const int64_t turn = first / per_box;
    const SharedTile shared{
        *store_buffer_, in_box.then(box.offsets(false)),
        format("({} * {} + {}) * {}", warp, kStoreBoxesPerWarp, turn % kStoreBoxesPerWarp, kStoreBoxBytes)};
    if (turn == 0 || turn >= kStoreBoxesPerWarp) {
      add(Sync{Sync::Kind::WaitForStores, turn == 0 ? 0 : kStoreBoxesPerWarp - 1});
      add(Sync{Sync::Kind::Warp});
    }
    const Elements of_box = [&](const Layout& in, const Expr& r) {
      return elements(layout, format("({} + {})", first, layout.registers_for(in).spell(r)));
    };
    if (box.element_bytes == 2)
      write_matrices(shared, type(tile).scalar(), part, of_box);
    else
      write_shared(shared, type(tile).element, part, of_box);
    std::vector<Expr> coordinates = corner;
    coordinates[0] +=
        format(" + {} + {}", layout.warps.then(column_of).spell(warp), column_of(layout.registers(first)));
    coordinates[1] +=
        format(" + {} + {}", layout.warps.then(row_of).spell(warp), row_of(layout.registers(first)));
    filled.push_back({tensor_map_index(access.map), coordinates, shared.buffer, shared.base, {}});
    if (layout.register_count() / per_box <= kStoreBoxesPerWarp && first + per_box < layout.register_count())
      continue;
    add(Sync{Sync::Kind::PublishToAsync});
    add(Sync{Sync::Kind::Warp});
    open(ScopeKind::Plain, is_first_lane);
    for (const TensorCopy& copy : std::exchange(filled, {})) add(copy);
    add(Sync{Sync::Kind::CommitStores});
    close();
  }
}

}  // namespace anytile::codegen::gpu
