// Scalars pass through the thread IR's control flow as values, and tiles in registers that each path assigns.
#include "gpu/lower/operations.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

std::vector<ir::Type> scalar_types(const Context& context, std::span<const Value> values) {
  std::vector<ir::Type> types;
  for (const Value value : values)
    if (is_scalar(context.type(value))) types.push_back(ir::Type::tile(context.type(value).element));
  return types;
}

std::vector<Val> scalars_among(const Context& context, std::span<const Value> values) {
  std::vector<Val> scalars;
  for (const Value value : values)
    if (is_scalar(context.type(value))) scalars.push_back(context.scalars[value]);
  return scalars;
}

void bind_scalars(Context& context, std::span<const Value> values, std::span<const Val> scalars) {
  auto next = scalars.begin();
  for (const Value value : values)
    if (is_scalar(context.type(value))) context.scalars[value] = *next++;
}

void declare_tiles(Context& context, std::span<const Value> values) {
  for (const Value value : values) {
    const ir::Type& type = context.type(value);
    if (type.layout)
      context.fragments[value] = declare_fragment(context.out, "carried", type.element, *type.layout,
                                                  fills_words(type.element, type.layout->register_count()));
  }
}

/// All at once, since a source may depend on any of the variables.
void assign_tiles(Context& context, std::span<const Value> variables, std::span<const Value> sources) {
  ThreadBuilder& out = context.out;
  std::vector<std::pair<Val, Val>> pending;
  for (size_t i = 0; i < variables.size(); ++i) {
    const std::optional<Fragment>&variable = context.fragments[variables[i]],
          &source = context.fragments[sources[i]];
    if (!variable || (source && source->registers.value == variable->registers.value)) continue;
    const Val next =
        declare_fragment(out, "next", variable->element(), variable->layout, variable->packed.has_value())
            .registers;
    out.repeat(count_of(next), 1, [&](Val r) {
      set(next, r,
          variable->packed ? context.word(sources[i], variable->layout, r)
                           : context.element(sources[i], variable->layout, r));
    });
    pending.emplace_back(variable->registers, next);
  }
  for (const auto& entry : pending)
    out.repeat(count_of(entry.first), 1, [&](Val r) { set(entry.first, r, get(entry.second, r)); });
}

/// The divisions that find the first tile block can overlap the end of the kernel before. ptxas would sink
/// them below the wait, so the producer's depends on its coordinates, which are never negative. Later waits
/// end at once.
void wait_for_earlier_kernels(Context& context, const Op& tile_block) {
  const analysis::Dataflow& dataflow = context.kernel.dataflow;
  std::set<Value> coordinates;
  transform::for_each_use(tile_block, [&](Value value) {
    if (context.is_producer && dataflow.block_of(value) == dataflow.block_of(tile_block) &&
        context.type(value) == i32_type())
      coordinates.insert(value);
  });
  Val all = context.out.i32(0);
  for (const Value coordinate : coordinates) all = all | context.scalars[coordinate];
  context.out.when(less(all, uint32_t{1} << 31), [&] { context.out.sync(Sync::WaitForPrerequisites); });
}

void lower_block(Context& context, const ir::Block& block) {
  lower_body(context, block);
  lower_op(context, block.ops.back());
}

}  // namespace

void lower_if(Context& context, const Op& op) {
  declare_tiles(context, op.results);
  std::vector<ir::Block> branches;
  for (const ir::Block& branch : op.regions)
    branches.push_back(context.out.region([&] { lower_block(context, branch); }));
  bind_scalars(context, op.results,
               context.out.add(Opcode::If, {context.scalars[op.operands[0]]},
                               scalar_types(context, op.results), {}, std::move(branches)));
}

void lower_loop(Context& context, const Op& op) {
  declare_tiles(context, op.carried());
  assign_tiles(context, op.carried(), op.list());
  if (op.code == Opcode::Loop) declare_tiles(context, op.results);
  std::vector<ir::Block> body;
  body.push_back(
      context.out.region(scalar_types(context, op.body().arguments), [&](std::span<const Val> arguments) {
        bind_scalars(context, op.body().arguments, arguments);
        ++context.loop_depth;
        lower_block(context, op.body());
        --context.loop_depth;
      }));
  ir::Attributes attrs = op.attrs;
  // Copies of a pipelined loop's body only crowd the instruction cache.
  if (!context.pipelines.empty()) attrs.set(Attr::Unroll, number(Unroll::Never));
  bind_scalars(context, op.results,
               context.out.add(op.code, scalars_among(context, op.operands),
                               scalar_types(context, op.results), attrs, std::move(body)));
  for (size_t i = 0; op.code == Opcode::For && i < op.results.size(); ++i)
    context.fragments[op.results[i]] = context.fragments[op.carried()[i]];
}

void lower_terminator(Context& context, const Op& op) {
  const analysis::Dataflow& dataflow = context.kernel.dataflow;
  if (op.code == Opcode::Yield)
    assign_tiles(context, dataflow.owner(dataflow.block_of(op))->results, op.operands);
  else if (op.code == Opcode::Continue)
    assign_tiles(context, loop_around(dataflow, op)->carried(), op.operands);
  else if (op.code == Opcode::Break)
    assign_tiles(context, loop_around(dataflow, op)->results, op.operands);
  context.out.add(op.code, scalars_among(context, op.operands));
}

void lower_tile_block(Context& context, const Op& op) {
  std::vector<ir::Block> body;
  body.push_back(context.out.region([&] {
    wait_for_earlier_kernels(context, op);
    lower_block(context, op.body());
  }));
  context.out.add(Opcode::TileBlock, {}, {}, {}, std::move(body));
}

}  // namespace anytile::gpu
