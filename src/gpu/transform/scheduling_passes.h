// The passes from the tile IR to the scheduled IR, in the order of pipeline.cpp.
#pragma once

#include "gpu/pass_context.h"

namespace anytile::gpu {

/// Unrolls loops of one trip, and those of a few that load tiles and have no MMA. Passes over a row then have
/// all their loads in flight together, and need to load it only once.
void unroll_short_loops(ir::Function& kernel, PassContext& context);

/// A persistent kernel with the hint `num_ctas` has a grid too small to give each multiprocessor a tile
/// block, unless it also hints at an `occupancy`. So two CTAs each compute half of its accumulator.
void split_over_ctas(ir::Function& kernel, PassContext& context);

/// Replaces tokens by what they say of each access: `read_only`, `follows` and `precedes`.
void resolve_tokens(ir::Function& kernel, PassContext& context);

/// Where a loaded tile is only taken apart into scalars, as the record of a list's member is, loads those
/// instead. Each thread then has them with no exchange, and one producer thread is enough.
void scalarize_loads(ir::Function& kernel, PassContext& context);

/// Gives a `width` to each atomic addition of floats whose result is unused. Hopper's `red` does 16 bytes of
/// those.
void vectorize_atomics(ir::Function& kernel, PassContext& context);

/// Rewrites MMAs to suit the target's matrix instructions.
///
/// - A load whose tile is only converted to tf32 does that itself, as TMA can.
/// - An f16 accumulator is widened for each MMA, and so are FP8 operands that have no instruction.
/// - A B becomes (B' A')' where only that fits: wgmma wants M of 64, and only A can come from registers,
/// which is
///   the way in for an operand that is converted or is not K-major.
void canonicalize_mmas(ir::Function& kernel, PassContext& context);

/// In a loop, moves an operand's load down to its MMA, past an earlier MMA and the reductions of its result.
/// Its stage is then awaited when it is needed, and not held meanwhile.
void sink_operand_loads(ir::Function& kernel, PassContext& context);

/// Turns each `mmaf` and `mmai` into an `mma` on the fastest unit that can do it.
void select_mmas(ir::Function& kernel, PassContext& context);

/// Where an FP8 product is scaled and added to a sum, and registers cannot hold both, makes that one `mma`.
/// It then works through the product in parts.
void fuse_scales(ir::Function& kernel, PassContext& context);

/// Sets the kernel's `warps`, and the `ctas` that share out tiles too large for one CTA's registers.
void choose_warps(ir::Function& kernel, PassContext& context);

/// Gives each load that can start early a `copy`: by TMA, else by cp.async, else through registers. Where
/// shared memory is short, the loads that gain least get none.
void select_copies(ir::Function& kernel, PassContext& context);

/// Has the other loads of an innermost loop, such as of scalars and scales, start one iteration ahead, as far
/// as registers allow.
void prefetch_into_registers(ir::Function& kernel, PassContext& context);

/// Of the loads with no `copy`, merges equal ones, and moves each up to the one before it, so that they are
/// in flight together. One that comes after MMAs is prefetched into L2 before them.
void hoist_loads(ir::Function& kernel, PassContext& context);

/// Sends the loads with a `copy` through pipelines. Each becomes a producer's part (acquire a stage, copy,
/// commit) and a consumer's part (wait, read, release), both in the load's place. `skew_loops` and
/// `specialize_warps` part them.
void pipeline_loads(ir::Function& kernel, PassContext& context);

/// What a kernel loads after a loop of wgmma, such as a bias or a residual, TMA brings in further stages of
/// the loop's pipeline. So it arrives during the last MMAs, and takes no shared memory of its own.
void borrow_stages(ir::Function& kernel, PassContext& context);

/// Where the consumers fill a loop's pipeline themselves, moves the producer's part some iterations ahead.
void skew_loops(ir::Function& kernel, PassContext& context);

/// Where a loop feeds the results of some MMAs into others, as attention does, delays those by an iteration.
/// The work between them then has MMAs to hide behind:
///
///   for j: s = q * k[j]                  s = q * k[0];  p = f(s)
///          p = f(s)             =>       for j > 0: s = q * k[j];  o += p * v[j - 1];  p = f(s)
///          o += p * v[j]                 o += p * v[last]
void schedule_loops(ir::Function& kernel, PassContext& context);

/// Few CTAs with very large tiles fit on a multiprocessor, too few to keep the memory busy. So each asks L2
/// for what a later tile block will load.
void prefetch_later_blocks(ir::Function& kernel, PassContext& context);

/// Puts a kernel that has a producer in a loop over tile blocks, so that one's loads overlap the stores of
/// the one before. Chooses their order, a static or a dynamic tile scheduler, and TMA multicast.
void make_persistent(ir::Function& kernel, PassContext& context);

/// Makes two programs of the kernel: the producer's, with the copies and what they depend on, and the
/// consumers'.
void specialize_warps(ir::Function& kernel, PassContext& context);

/// Decides which MMAs take A from registers.
void place_mma_operands(ir::Function& kernel, PassContext& context);

/// Gives each materialised tile a layout, and adds a `convert_layout` wherever a user needs another.
void assign_layouts(ir::Function& kernel, PassContext& context);

/// Has the threads write to shared memory the operands that an MMA reads from there and no pipeline brings.
void stage_mma_operands(ir::Function& kernel, PassContext& context);

/// Stores tiles that are laid out like an accumulator of wgmma by TMA.
void select_tma_stores(ir::Function& kernel, PassContext& context);

/// Lets each wgmma run on until something needs it, and adds the `mma_wait` there. A stage's release moves
/// behind the wait for the last MMA that reads it. Also marks where warpgroups ping-pong.
void place_waits(ir::Function& kernel, PassContext& context);

}  // namespace anytile::gpu
