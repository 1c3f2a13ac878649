// A loop whose threads copy the factors of later iterations into a ring:
//
//   for each stage but one: copy the next iteration
//   for each iteration: wait for the oldest copy; barrier; copy the next iteration; compute
//
// That one barrier both publishes the oldest stage, and frees the stage of the iteration before.
#include "codegen/gpu/access_pattern.h"
#include "codegen/gpu/thread_lowering.h"

namespace anytile::codegen::gpu {

using fmt::format;
using ir::Op;
using Step = ChannelStep::Kind;

void ThreadLowering::lower_copying_loop(const Op& loop) {
  const CopyRing& plan = schedule_.pipeline.copy_rings.at(&loop);
  const OpenRing& ring =
      rings_[&loop] = {program_.channels.size(), fresh("ahead"), fresh("filled"), fresh("stage")};
  program_.channels.push_back({.transport = Channel::Transport::Copies});
  for (const Op* load : plan.loads) {
    const ir::Type& tile = type(load->result());
    const int64_t bytes = tile.size() * tile.element.bytes();
    const size_t buffer = add_buffer({.bytes = bytes, .channel = ring.channel, .stays_on_chip = true});
    const size_t inner = AccessPattern(dataflow(), kernel_.facts, *load).nearest_axis();
    copied_[load->result()] = {
        buffer, swizzled_offsets(tile.shape, inner, tile.element.bytes()),
        format("{} * {}", ring.read_stage, bytes),
        passes::is_view_access(*load) && tile.element != type(load->operands[0]).element};
    add(Hold{buffer, true});
  }
  emit("{} {} = {};", c_type(type(loop.operands[0]).element), ring.counter,
       counting(loop, ring.counter).first);
  emit("u32 {} = 0, {} = ring{}_stages - 1;", ring.filled_stage, ring.read_stage, ring.channel);
  open(ScopeKind::Loop, format("for (u32 early = 1; early < ring{}_stages; ++early)", ring.channel));
  copy_next_iteration(loop);
  close();
  Lowering::lower_op(loop);
  for (const Op* load : plan.loads) add(Hold{copied_.at(load->result()).buffer, false});
}

void ThreadLowering::start_iteration(const Op& loop) {
  const auto ring = rings_.find(&loop);
  if (ring == rings_.end()) return;
  add(ChannelStep{Step::Wait, ring->second.channel});
  add(Sync{Sync::Kind::Block});
  emit("if (++{0} == ring{1}_stages) {0} = 0;", ring->second.read_stage, ring->second.channel);
  copy_next_iteration(loop);
}

/// Lowers what the loads' places come from once more, with the counter of that iteration.
void ThreadLowering::copy_next_iteration(const Op& loop) {
  const CopyRing& plan = schedule_.pipeline.copy_rings.at(&loop);
  const OpenRing& ring = rings_.at(&loop);
  const Counting count = counting(loop, ring.counter);
  std::map<ir::Value, Expr> counter{{loop.body().arguments[0], ring.counter}};
  open(ScopeKind::Branch, format("if ({})", count.goes_on));
  exchange_scalars(counter);
  for (const Op* source : plan.sources) lower_op(*source);
  for (const Op* load : plan.loads) {
    SharedTile tile = copied_.at(load->result());
    tile.base = format("{} * {}", ring.filled_stage, program_.buffers[tile.buffer].bytes);
    set_location(load->location);
    origin_ = load->result();
    copy_to_shared(*load, tile);
  }
  exchange_scalars(counter);
  emit("{};", count.advance);
  close();
  // Past the end the group is empty, so that the oldest is always as many groups back.
  add(ChannelStep{Step::Commit, ring.channel});
  emit("if (++{0} == ring{1}_stages) {0} = 0;", ring.filled_stage, ring.channel);
}

}  // namespace anytile::codegen::gpu
