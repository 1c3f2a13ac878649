#include "gpu/transform/roles.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"

namespace anytile::gpu {

void specialize_warps(ir::Function& kernel, PassContext& context) {
  if (!has_producer(kernel)) return;
  const ir::Function producer = producer_program(kernel), consumer = consumer_program(kernel);
  // It would lose count of the stages, and read the wrong one.
  if (transform::has_op(producer.body, Opcode::ConsumerWait))
    throw std::logic_error("the producer depends on a tile that it copies for the consumers");
  const bool has_tiles = transform::has_op(producer.body, [&](const Op& op) {
    return op.code == Opcode::CopyView || std::ranges::any_of(op.results, [&](Value value) {
             return kernel.type(value).is_tile() && kernel.type(value).size() > 1;
           });
  });

  std::vector<Value> declared;
  std::erase_if(kernel.body.ops, [&](const Op& op) { return !declares_for_producer(op, declared); });
  std::vector<ir::Block> roles;
  for (const ir::Function* program : {&producer, &consumer}) {
    transform::Cloner own(kernel);
    ir::Block& role = roles.emplace_back();
    for (const Op& op : program->body.ops)
      if (op.results.empty() || !contains(declared, op.result())) role.ops.push_back(own.clone(op));
    role.ops.back().code = Opcode::Yield;
  }
  ir::Builder out(kernel, kernel.body);
  out.set_location(kernel.body.ops.front().location);
  out.add(Opcode::WarpSpecialize, {}, {}, {{Attr::Warps, has_tiles ? kWarpsInGroup : 0}}, std::move(roles));
  out.add(Opcode::Return, {});
  // Four more warps leave no registers for a second CTA.
  if (!has_tiles || !kernel.attrs.has(Attr::StagesForTwo)) return;
  kernel.attrs.erase(Attr::StagesForTwo);
  kernel.attrs.erase(Attr::Occupancy);
  context.followed_hints.erase("occupancy");
}

}  // namespace anytile::gpu
