// The two ends of the TMA channels, products that stay in flight, and TMA stores.
#include "codegen/gpu/thread_lowering.h"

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
  const std::vector<ChannelPlan>& channels = schedule_.pipeline.channels;
  stages_.resize(channels.size());
  for (size_t channel = 0; channel < channels.size(); ++channel) {
    if (role_ == Role::Compute)
      program_.channels.push_back({Channel::Transport::Tma, channels[channel].in_loop, true});
    for (const Value tile : channels[channel].loads) {
      staged_.emplace(tile, StagedTile{channel, staged_.size()});
      if (role_ != Role::Compute) continue;
      const int64_t bytes = schedule_.pipeline.loads.at(tile).matrix.bytes();
      add_buffer({round_up(bytes, kSwizzleAlignment), kSwizzleAlignment, channel, true});
      program_.channels.back().bytes_per_stage += bytes;
    }
  }
}

size_t ThreadLowering::tensor_map_index(const TensorMapPlan& map) {
  if (!contains(program_.tensor_maps, map)) program_.tensor_maps.push_back(map);
  return std::ranges::find(program_.tensor_maps, map) - program_.tensor_maps.begin();
}

std::vector<Expr> ThreadLowering::tensor_coordinates(const Op& op, const TensorAccess& access) {
  std::vector<Expr> coordinates;
  for (const size_t axis : access.axes) {
    // A wild index must stay outside the array, not wrap back into it.
    const int64_t tile = type(passes::accessed_tile(op)).shape[axis];
    coordinates.push_back(
        let("u32", "corner", format("min({}, {}u) * {}", scalar(op.list()[axis]), INT32_MAX / tile, tile)));
  }
  return coordinates;
}

void ThreadLowering::lower_staged_load(const Op& op) {
  const auto [channel, buffer] = staged_.at(op.result());
  const std::vector<Value>& together = schedule_.pipeline.channels[channel].loads;
  if (role_ == Role::Compute) {
    if (op.result() == together.back())
      add(ChannelStep{Step::Wait, channel, stages_[channel] = fresh("stage")});
    return;
  }
  const TensorAccess& access = schedule_.pipeline.loads.at(op.result());
  const std::vector<Expr> corner = tensor_coordinates(op, access);
  if (op.result() == together.front())
    add(ChannelStep{Step::Acquire, channel, stages_[channel] = fresh("stage")});
  for (int64_t inner = 0; inner < access.matrix.inner; inner += access.map.box[0])
    for (int64_t outer = 0; outer < access.matrix.outer; outer += access.map.box[1]) {
      std::vector<Expr> coordinates = corner;
      coordinates[0] += format(" + {}", inner);
      coordinates[1] += format(" + {}", outer);
      add(TensorCopy{tensor_map_index(access.map), coordinates, buffer,
                     format("{} * {} + {}", stages_[channel], program_.buffers[buffer].bytes,
                            access.matrix.start_of(inner, outer)),
                     channel});
    }
  if (op.result() == together.back()) add(ChannelStep{Step::Commit, channel});
}

bool ThreadLowering::is_in_overlapped_loop(const Op& op) const {
  return schedule_.pipeline.overlapped_loops.contains(dataflow().owner(dataflow().block_of(op)));
}

void ThreadLowering::release_after(const Op& op) {
  for (size_t channel = 0; channel < schedule_.pipeline.channels.size(); ++channel)
    if (schedule_.pipeline.channels[channel].last_use == &op && !is_in_overlapped_loop(op))
      add(ChannelStep{Step::Release, channel});
}

void ThreadLowering::release_late(const Op& loop) {
  open(ScopeKind::Plain, format("if ({})", has_iterated_));
  for (size_t channel = 0; channel < schedule_.pipeline.channels.size(); ++channel)
    if (dataflow().block_of(*schedule_.pipeline.channels[channel].last_use) == &loop.body())
      add(ChannelStep{Step::Release, channel});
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

/// Each warp sends its own rows, so warps never wait for each other.
void ThreadLowering::lower_tensor_store(const Op& op, const TensorAccess& access) {
  const Value tile = passes::accessed_tile(op);
  const Layout& layout = layouts_.tiles.at(kernel_.sources[tile].held);
  const Elements elements = prepared_elements(tile, layout);
  const std::vector<Expr> corner = tensor_coordinates(op, access);
  const LinearMap column_of = coordinate_map(type(tile).shape, access.axes[0]),
                  row_of = coordinate_map(type(tile).shape, access.axes[1]);
  if (!store_buffer_)
    store_buffer_ = add_buffer({.bytes = schedule_.threads.warps * kStoreBoxesPerWarp * kStoreBoxBytes,
                                .alignment = kSwizzleAlignment,
                                .is_for_tma = true});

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
  for (int64_t first = 0; first < layout.register_count(); first += per_box) {
    const int64_t turn = first / per_box;
    const SharedTile shared{
        *store_buffer_, in_box.then(box.offsets(false)),
        format("({} * {} + {}) * {}", warp, kStoreBoxesPerWarp, turn % kStoreBoxesPerWarp, kStoreBoxBytes)};
    if (turn == 0 || turn >= kStoreBoxesPerWarp) {
      add(Sync{Sync::Kind::WaitForStores, turn == 0 ? 0 : kStoreBoxesPerWarp - 1});
      add(Sync{Sync::Kind::Warp});
    }
    write_shared(shared, type(tile).element, part, [&](const Layout& in, const Expr& r) {
      return elements(layout, format("({} + {})", first, layout.registers_for(in).spell(r)));
    });
    add(Sync{Sync::Kind::PublishToAsync});
    add(Sync{Sync::Kind::Warp});
    std::vector<Expr> coordinates = corner;
    coordinates[0] +=
        format(" + {} + {}", layout.warps.then(column_of).spell(warp), column_of(layout.registers(first)));
    coordinates[1] +=
        format(" + {} + {}", layout.warps.then(row_of).spell(warp), row_of(layout.registers(first)));
    open(ScopeKind::Plain, is_first_lane);
    add(TensorCopy{tensor_map_index(access.map), coordinates, shared.buffer, shared.base, {}});
    add(Sync{Sync::Kind::CommitStores});
    close();
  }
}

}  // namespace anytile::codegen::gpu
