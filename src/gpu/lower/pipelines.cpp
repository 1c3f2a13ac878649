// Pipelines, and the warp roles at their two ends.
//
// A stage of a producer's pipeline has a `full` mbarrier, which the copies complete, and an `empty` one, at
// which each consumer warp arrives. Each role goes round the stages in order, and its parity flips with each
// lap.
#include "gpu/lower/operations.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

Val stages_of(const PipelineState& pipeline) {
  return pipeline.handle.builder->pure(Opcode::StageCount, {pipeline.handle}, i32_type());
}

void on_full(const PipelineState& pipeline, Val stage, Mbarrier step, Val count = {}) {
  stage.builder->add(Opcode::Mbarrier, {pipeline.mbarriers, stage * kStageBarrierBytes, count}, {},
                     {{Attr::Mbarrier, number(step)}});
}

void on_empty(const PipelineState& pipeline, Val stage, Mbarrier step, Val count = {}) {
  stage.builder->add(Opcode::Mbarrier,
                     {pipeline.mbarriers, stage * kStageBarrierBytes + kMbarrierBytes, count}, {},
                     {{Attr::Mbarrier, number(step)}});
}

void go_to_next_stage(ThreadBuilder& out, const PipelineState& pipeline, Val stage, Val parity = {}) {
  set(stage, 0, get(stage) + 1);
  out.when(equal(get(stage), stages_of(pipeline)), [&] {
    set(stage, 0, out.i32(0));
    if (parity) set(parity, 0, get(parity) ^ 1);
  });
}

bool is_paired(const Context& context) { return context.kernel.function.attrs.has(Attr::Cluster); }

Val acquire(Context& context, const PipelineState& pipeline, int64_t tma_bytes) {
  const Val stage = get(pipeline.filled);
  if (pipeline.copy == Copy::Async) return stage;
  // It passes at once on the first lap.
  const auto wait = [&] { on_empty(pipeline, stage, Mbarrier::Wait, get(pipeline.fill_parity) ^ 1); };
  // Only threads that arrive on `full` may wait here. Any other could fall two phases behind, and hang.
  if (pipeline.copy == Copy::Producer) wait();
  in_leader(context, [&] {
    if (pipeline.copy != Copy::Producer) wait();
    if (tma_bytes > 0) on_full(pipeline, stage, Mbarrier::Expect, context.out.i32(tma_bytes));
  });
  return stage;
}

void commit(Context& context, const PipelineState& pipeline) {
  if (pipeline.copy == Copy::Async) context.out.sync(Sync::CommitCopies);
  if (pipeline.copy == Copy::Producer) on_full(pipeline, get(pipeline.filled), Mbarrier::ArriveAfterCopies);
  go_to_next_stage(context.out, pipeline, pipeline.filled, pipeline.fill_parity);
}

Val wait(Context& context, const PipelineState& pipeline) {
  ThreadBuilder& out = context.out;
  const Val stage = get(pipeline.ready);
  if (pipeline.copy == Copy::Async)
    out.sync(Sync::WaitCopies, {}, pipeline.handle);
  else
    on_full(pipeline, stage, Mbarrier::Wait, get(pipeline.ready_parity));
  if (pipeline.needs_fence) out.sync(Sync::ProxyFence);
  if (pipeline.copy == Copy::Async) out.sync(Sync::Barrier);
  go_to_next_stage(out, pipeline, pipeline.ready, pipeline.ready_parity);
  return stage;
}

void release(Context& context, const PipelineState& pipeline, bool needs_fence) {
  ThreadBuilder& out = context.out;
  if (pipeline.copy == Copy::Async) return;  // The barrier of the next wait does it.
  if (needs_fence) out.sync(Sync::ProxyFence);
  if (needs_fence || pipeline.copy == Copy::Producer) out.sync(Sync::Warp);
  // Lane 0 tells its own CTA, which in a standalone kernel may be the second of a cluster and still unpaired.
  const auto rank = [&] {
    return context.target.is_standalone ? context.lane() ^ out.special(Special::CtaX) % 2 : context.lane();
  };
  if (is_paired(context))
    out.when(less(context.lane(), out.special(Special::ClusterSize)),
             [&] { on_empty(pipeline, get(pipeline.oldest), Mbarrier::ArriveInCta, rank()); });
  else
    out.when(equal(context.lane(), 0), [&] { on_empty(pipeline, get(pipeline.oldest), Mbarrier::Arrive); });
  go_to_next_stage(out, pipeline, pipeline.oldest);
}

void on_meeting(Context& context, Mbarrier step, Val count) {
  context.out.add(Opcode::Mbarrier, {context.meeting_mbarrier, context.out.i32(0), count}, {},
                  {{Attr::Mbarrier, number(step)}});
}

void initialise_mbarriers(Context& context, const PipelineState& pipeline, ThreadShape producer) {
  ThreadBuilder& out = context.out;
  const int64_t fillers = pipeline.copy == Copy::Producer ? producer.threads() + (pipeline.tma_bytes > 0) : 1;
  const int64_t warps =
      context.threads.warps + (pipeline.copy == Copy::Forward && producer.lanes > 1 ? producer.warps : 0);
  const Val readers = is_paired(context) ? out.special(Special::ClusterSize) * warps : out.i32(warps);
  std::vector<ir::Block> body;
  body.push_back(out.region({i32_type()}, [&](std::span<const Val> stage) {
    on_full(pipeline, stage[0], Mbarrier::Init, out.i32(fillers));
    on_empty(pipeline, stage[0], Mbarrier::Init, readers);
    out.add(Opcode::Continue, {});
  }));
  out.add(Opcode::For, {out.i32(0), stages_of(pipeline), out.i32(1)}, {}, {}, std::move(body));
}

/// It overlaps the end of the kernel before this one, so it touches no global memory.
void set_up(Context& context, ThreadShape producer) {
  ThreadBuilder& out = context.out;
  // Lets the next kernel start early (programmatic dependent launch). A standalone kernel does not: its
  // successor may assume that, once it starts, this kernel has already waited for the one before it.
  if (!context.target.is_standalone) out.sync(Sync::LaunchDependents);
  out.when(equal(context.thread, 0), [&] {
    std::set<Value> prefetched;
    for (const auto& [value, map] : context.tensor_maps)
      if (map.host && prefetched.insert(map.host.value).second) out.add(Opcode::PrefetchMap, {map.host});
    for (const auto& [value, pipeline] : context.pipelines)
      if (is_by_producer(pipeline.copy)) initialise_mbarriers(context, pipeline, producer);
    if (context.meeting_mbarrier)
      on_meeting(context, Mbarrier::Init, out.special(Special::ClusterSize) * context.threads.warps);
    out.sync(Sync::MbarrierFence);
  });
  out.sync(Sync::Barrier);
  if (is_paired(context)) out.sync(Sync::ClusterRelaxed);
}

void lower_producer(Context& context, const Op& op, ThreadShape producer) {
  ThreadBuilder& out = context.out;
  const ThreadShape consumers = std::exchange(context.threads, producer);
  const Val thread = context.thread;
  context.is_producer = true;
  if (producer.lanes > 1) {
    context.thread = thread - consumers.threads();
    lower_body(context, op.regions[0]);
    // A thread must outlast its copies.
    out.sync(Sync::CommitCopies);
    out.sync(Sync::WaitCopies);
  } else {
    context.thread = out.i32(0);
    out.branch(equal(out.special(Special::Warp), consumers.warps), [&] {
      out.branch(out.special(Special::Elected), [&] { lower_body(context, op.regions[0]); });
    });
  }
  std::tie(context.threads, context.thread, context.is_producer) = std::tuple(consumers, thread, false);
}

void lower_consumers(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  if (transform::has_op(op.regions[1], [](const Op& inner) { return inner.attrs.flag(Attr::TakesTurn); }))
    out.when(equal(out.special(Special::Warp) / kWarpsInGroup, context.threads.warps / kWarpsInGroup - 1),
             [&] { out.sync(Sync::PassTurn, {}, out.i32(kFirstTurnBarrier)); });
  lower_body(context, op.regions[1]);
  if (context.store_boxes) out.sync(Sync::WaitStores);  // Shared memory must outlast them.
}

}  // namespace

void in_leader(Context& context, const ScalarBuilder::Body& body) {
  ThreadBuilder& out = context.out;
  if (context.threads.lanes == 1) return out.group(body);
  out.when(equal(out.special(Special::Warp), consumer_threads(context.kernel.function).warps),
           [&] { out.when(out.special(Special::Elected), body); });
}

void meet_other_piece(Context& context, bool orders_own_accesses) {
  ThreadBuilder& out = context.out;
  if (!context.kernel.function.attrs.has(Attr::Pieces)) return;
  if (!is_paired(context)) return out.sync(Sync::Cluster);
  // The cluster's own barrier would wait for the producers too.
  if (!context.meeting_mbarrier)
    out.at_entry([&] {
      context.meeting_mbarrier = out.buffer(kMbarrierBytes, kMbarrierBytes, {}, {{Attr::Dedicated, 1}});
      context.meeting_parity = out.variable("meeting_parity", out.i32(0));
    });
  const auto fence = [&] {
    if (orders_own_accesses) out.sync(Sync::Fence, {{Attr::Scope, number(ir::MemoryScope::Device)}});
  };
  fence();
  out.sync(Sync::Warp);
  out.when(less(context.lane(), out.special(Special::ClusterSize)),
           [&] { on_meeting(context, Mbarrier::ArriveInCta, context.lane()); });
  on_meeting(context, Mbarrier::Wait, get(context.meeting_parity));
  set(context.meeting_parity, 0, get(context.meeting_parity) ^ 1);
  fence();
}

void lower_pipeline(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  PipelineState& pipeline = context.pipelines[op.result()];
  pipeline = {out.add(Opcode::Pipeline, {}, {context.type(op.result())}, op.attrs)[0], copy_of(op),
              op.attrs.get(Attr::Bytes), op.attrs.flag(Attr::Fence)};
  pipeline.filled = out.variable("filled_stage", out.i32(0));
  pipeline.ready = out.variable("ready_stage", out.i32(0));
  if (!is_by_producer(pipeline.copy)) return;
  pipeline.fill_parity = out.variable("filled_parity", out.i32(0));
  pipeline.ready_parity = out.variable("ready_parity", out.i32(0));
  pipeline.oldest = out.variable("oldest_stage", out.i32(0));
  pipeline.mbarriers =
      out.buffer(kStageBarrierBytes, kMbarrierBytes, pipeline.handle, {{Attr::Dedicated, 1}});
  if (pipeline.copy == Copy::Forward)
    pipeline.numbers = out.buffer(4, 4, pipeline.handle, {{Attr::Dedicated, 1}});
}

void lower_pipeline_step(Context& context, const Op& op) {
  const PipelineState& pipeline = context.pipelines.at(op.operands[0]);
  if (op.code == Opcode::ProducerCommit) return commit(context, pipeline);
  if (op.code == Opcode::ConsumerRelease) return release(context, pipeline, op.attrs.flag(Attr::Fence));
  const int64_t tma_bytes = op.attrs.has(Attr::Bytes) ? op.attrs.get(Attr::Bytes) : pipeline.tma_bytes;
  context.scalars[op.result()] = op.code == Opcode::StageCount     ? stages_of(pipeline)
                                 : op.code == Opcode::ConsumerWait ? wait(context, pipeline)
                                                                   : acquire(context, pipeline, tma_bytes);
}

void lower_forward(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const PipelineState& pipeline = context.pipelines.at(op.operands[0]);
  if (context.is_producer) {
    const Val given = context.scalars[op.operands[1]], stage = acquire(context, pipeline, 0);
    in_leader(context, [&] {
      out.add(Opcode::Store, {out.variable("sent", given), out.i32(0), pipeline.numbers, stage * 4, {}, {}},
              {}, {{Attr::Width, 1}});
      on_full(pipeline, stage, Mbarrier::Arrive);
    });
    commit(context, pipeline);
    context.scalars[op.result()] = given;
    if (context.threads.lanes == 1) return;
  }
  // The lane that reads it also releases the stage.
  const Val stage = wait(context, pipeline), received = out.variable("received", out.i32(0));
  out.add(Opcode::Load, {received, out.i32(0), pipeline.numbers, stage * 4, equal(context.lane(), 0)}, {},
          {{Attr::Width, 1}});
  context.scalars[op.result()] = out.add(Opcode::Shuffle, {get(received), out.i32(0)}, {i32_type()})[0];
  release(context, pipeline, false);
}

/// Only the producer's leader gets a number, which `forward` passes on.
void lower_claim_tile(Context& context, const Op& op) {
  const Val claimed = context.out.variable("claimed", context.out.i32(0));
  in_leader(context, [&] {
    set(claimed, 0, context.out.add(Opcode::ClaimTile, {context.scalars[op.operands[0]]}, {i32_type()})[0]);
  });
  context.scalars[op.result()] = get(claimed);
}

void lower_warp_specialize(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const ThreadShape consumers = context.threads, producer = producer_threads(context.kernel.function, op);
  // Registers move between whole warpgroups, which matters once two of them compute.
  const int64_t occupancy = std::max<int64_t>(context.kernel.function.attrs.get(Attr::Occupancy), 1);
  const bool moves_registers = occupancy * consumers.warps > kWarpsInGroup;
  const auto needs_registers = [&](const Op& inner) {
    if (inner.code == Opcode::TensorMap) return static_cast<bool>(inner.operands[1]);
    return inner.code == Opcode::CopyPtr || (inner.code == Opcode::CopyView &&
                                             context.type(inner.operands[1]).size() > 4 * producer.threads());
  };
  const RegisterBudget budget =
      register_budget(consumers.warps, transform::has_op(op.regions[0], needs_registers));
  std::vector<ir::Block> roles;
  roles.push_back(out.region([&] {
    if (moves_registers) out.sync(Sync::ReleaseRegisters, {{Attr::Count, budget.producer}});
    lower_producer(context, op, producer);
  }));
  roles.push_back(out.region([&] {
    if (moves_registers) out.sync(Sync::ClaimRegisters, {{Attr::Count, budget.consumer}});
    lower_consumers(context, op);
  }));
  set_up(context, producer);
  out.add(Opcode::Roles, {compare(ir::Predicate::GreaterEqual, out.special(Special::Warp), consumers.warps)},
          {}, {{Attr::Threads, ir::Integers{producer.threads(), consumers.threads()}}}, std::move(roles));
  if (is_paired(context))
    out.sync(Sync::ClusterRelaxed);  // Shared memory must outlast the other CTA's arrivals.
  const int64_t producer_warps = moves_registers ? kWarpsInGroup : producer.warps;
  out.function().attrs.set(Attr::Threads, ir::Integers{(consumers.warps + producer_warps) * consumers.lanes});
  out.function().attrs.set(Attr::Occupancy, occupancy);
}

}  // namespace anytile::gpu
