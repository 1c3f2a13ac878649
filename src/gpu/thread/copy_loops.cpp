// A loop whose threads copy the factors of later iterations. With cp.async they go into a ring:
//
//   for each stage but one: copy the next iteration
//   for each iteration: wait for the oldest copy; barrier; copy the next iteration; compute
//
// That one barrier both publishes the oldest stage, and frees the stage of the iteration before. Otherwise:
//
//   load the first iteration into registers
//   for each iteration: barrier; write them to the only stage; load the next iteration; barrier; compute
#include "gpu/layout/access_pattern.h"
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {

using fmt::format;
using ir::Op;
using Step = ChannelStep::Kind;

SharedTile ThreadLowering::place_copied_tile(const Op& load, size_t channel) {
  const ir::Type& tile = type(load.result());
  const int bytes = tile.element.bytes();
  const AccessPattern pattern(dataflow(), kernel_.facts, load);
  SharedTile shared{
      .buffer = add_buffer({.bytes = tile.size() * bytes, .channel = channel, .stays_on_chip = true}),
      .offsets = swizzled_offsets(tile.shape, pattern.nearest_axis(), bytes),
      .is_unrounded = analysis::is_view_access(load) && tile.element != type(load.operands[0]).element};
  // With no ldmatrix to transpose it, the tile is better laid out for its readers than for its writers.
  for (const auto& [result, product] : schedule_.warp_products)
    for (const size_t i : {0, 1}) {
      const TileSources::Source& source = kernel_.sources[dataflow().definition(result)->operands[i]];
      if (source.held == load.result() && product.instruction.family != MatrixInstruction::Family::Mma)
        shared.offsets = exchange_offsets(pattern.coalesced(schedule_.threads),
                                          product.one_step_of(i).then(source.positions), bytes, true);
    }
  return shared;
}

void ThreadLowering::lower_copying_loop(const Op& loop) {
  const CopyRing& plan = schedule_.pipeline.copy_rings.at(&loop);
  const OpenRing& ring =
      rings_[&loop] = {program_.channels.size(), fresh("ahead"), fresh("filled"), fresh("stage")};
  program_.channels.push_back(
      {plan.goes_through_registers ? Channel::Transport::Threads : Channel::Transport::Copies});
  emit("{} {} = {};", c_type(type(loop.operands[0]).element), ring.counter,
       counting(loop, ring.counter).first);
  for (const Op* load : plan.loads) {
    SharedTile& tile = copied_[load->result()] = place_copied_tile(*load, ring.channel);
    if (plan.goes_through_registers) {
      const ir::Element element = type(load->result()).element;
      const Layout layout = AccessPattern(dataflow(), kernel_.facts, *load).coalesced(schedule_.threads);
      loaded_ahead_[load] = declare_fragment(fresh("early"), element, layout, element.bytes() < 4);
    } else {
      tile.base = format("{} * {}", ring.read_stage, program_.buffers[tile.buffer].bytes);
      add(Hold{tile.buffer, true});
    }
  }
  if (!plan.goes_through_registers) {
    emit("u32 {} = 0, {} = ring{}_stages - 1;", ring.filled_stage, ring.read_stage, ring.channel);
    open(ScopeKind::Loop, format("for (u32 early = 1; early < ring{}_stages; ++early)", ring.channel));
  }
  copy_next_iteration(loop);
  if (!plan.goes_through_registers) close();
  Lowering::lower_op(loop);
  for (const Op* load : plan.loads) add(Hold{copied_.at(load->result()).buffer, false});
}

void ThreadLowering::start_iteration(const Op& loop) {
  const auto ring = rings_.find(&loop);
  if (ring == rings_.end()) return;
  const CopyRing& plan = schedule_.pipeline.copy_rings.at(&loop);
  if (plan.goes_through_registers) {
    for (const Op* load : plan.loads) {
      const Fragment& early = loaded_ahead_.at(load);
      attribute_to(*load);
      write_shared(copied_.at(load->result()), early.element(), early.layout,
                   [&](const Layout& in, const Expr& r) { return early.at(in, r); });
    }
  } else {
    add(ChannelStep{Step::Wait, ring->second.channel});
    add(Sync{Sync::Kind::Block});
    emit("if (++{0} == ring{1}_stages) {0} = 0;", ring->second.read_stage, ring->second.channel);
  }
  copy_next_iteration(loop);
  attribute_to(loop);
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
    attribute_to(*load);
    if (plan.goes_through_registers) {
      copy_to_registers(*load, loaded_ahead_.at(load));
      continue;
    }
    SharedTile tile = copied_.at(load->result());
    tile.base = format("{} * {}", ring.filled_stage, program_.buffers[tile.buffer].bytes);
    copy_to_shared(*load, tile);
  }
  exchange_scalars(counter);
  emit("{};", count.advance);
  close();
  if (plan.goes_through_registers) return;
  // Past the end the group is empty, so that the oldest is always as many groups back.
  add(ChannelStep{Step::Commit, ring.channel});
  emit("if (++{0} == ring{1}_stages) {0} = 0;", ring.filled_stage, ring.channel);
}

void ThreadLowering::attribute_to(const Op& op) {
  set_location(op.location);
  origin_ = op.results.empty() ? ir::Value{} : op.result();
}

}  // namespace anytile::codegen::gpu
