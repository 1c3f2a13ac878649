// The lowering of each operation of the scheduled IR. lower.cpp picks among them.
#pragma once

#include "gpu/lower/context.h"

namespace anytile::gpu {

void lower_op(Context& context, const Op& op);
/// All but its terminator.
void lower_body(Context& context, const ir::Block& block);

// control_flow.cpp
void lower_if(Context& context, const Op& op);
void lower_loop(Context& context, const Op& op);
void lower_terminator(Context& context, const Op& op);
void lower_tile_block(Context& context, const Op& op);

// elementwise.cpp
void lower_elementwise(Context& context, const Op& op);

// global_memory.cpp
void lower_access(Context& context, const Op& op);
void lower_atomic(Context& context, const Op& op);
void lower_async_copy(Context& context, const Op& op);
void lower_prefetch(Context& context, const Op& op);

// conversions.cpp
/// To a layout with the threads of `to`, by renaming registers, by shuffles or through shared memory.
Fragment convert(Context& context, const Fragment& from, const Layout& to);
/// Of the threads that hold copies of an element, only the first is asked.
Fragment convert_through_shared(Context& context, const Fragment& from, const Layout& to);
void lower_extract(Context& context, const Op& op);
void lower_cat(Context& context, const Op& op);

// reductions.cpp
void lower_reduce(Context& context, const Op& op);
void lower_scan(Context& context, const Op& op);

// fma_mmas.cpp, warp_mmas.cpp and wgmma.cpp
void lower_fma_mma(Context& context, const Op& op);
void lower_warp_mma(Context& context, const Op& op);
void lower_wgmma(Context& context, const Op& op);
void lower_mma_wait(Context& context, const Op& op);
/// The types and signs of the operands, for an instruction.
ir::Attributes operand_types(const Context& context, const Op& mma);

// pipelines.cpp
void lower_pipeline(Context& context, const Op& op);
void lower_pipeline_step(Context& context, const Op& op);
void lower_forward(Context& context, const Op& op);
void lower_claim_tile(Context& context, const Op& op);
void lower_warp_specialize(Context& context, const Op& op);
/// Where two CTAs each compute a piece of the tile block, a barrier among the consumers of both.
void meet_other_piece(Context& context, bool orders_own_accesses);
/// Has one thread of the producer do it.
void in_leader(Context& context, const ScalarBuilder::Body& body);

// tensor_maps.cpp
void lower_tensor_map(Context& context, const Op& op);

// tma.cpp
void lower_tma_load(Context& context, const Op& op);
void lower_tma_store(Context& context, const Op& op);

}  // namespace anytile::gpu
