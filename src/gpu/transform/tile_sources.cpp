#include "gpu/transform/tile_sources.h"

#include <set>

#include "support/support.h"

namespace anytile::gpu {

TileSources::TileSources(const analysis::Dataflow& dataflow) : sources_(dataflow.function()) {
  const ir::Function& function = dataflow.function();
  const auto materialise = [&](const std::vector<ir::Value>& values) {
    for (const ir::Value value : values) {
      const ir::Type& type = function.type(value);
      if (type.is_tile() && type.size() > 1)
        sources_[value] = {value, LinearMap::identity(exponent_of(type.size()))};
    }
  };
  ir::walk(function.body, [&](const ir::Op& op) {
    for (const ir::Block& region : op.regions) materialise(region.arguments);
    const bool is_rule = op.is_elementwise() || op.family() == ir::Family::Rearrange ||
                         op.code == ir::Opcode::Constant || op.code == ir::Opcode::Iota;
    if (is_rule &&
        std::ranges::all_of(op.operands, [&](ir::Value value) { return is_rematerialised(value); }))
      return;
    if (op.family() != ir::Family::Rearrange) return materialise(op.results);
    const Source& source = sources_[op.operands[0]];
    sources_[op.result()] = {source.tile, source_positions(function, op).then(source.positions)};
  });
}

std::vector<const ir::Op*> TileSources::loads_behind(const analysis::Dataflow& dataflow,
                                                     ir::Value value) const {
  std::vector<const ir::Op*> loads;
  std::set<ir::Value> seen;
  for (std::vector<ir::Value> work{value}; !work.empty();) {
    const Source& source = sources_[work.back()];
    work.pop_back();
    if (!source.tile || !seen.insert(source.tile).second) continue;
    const ir::Type& type = dataflow.function().type(source.tile);
    const bool is_packed = !type.element.is_float() &&
                           std::popcount(source.positions.ignored()) <= exponent_of(4 * type.element.bytes());
    if (!source.positions.is_permutation() && !is_packed) continue;
    const ir::Op* op = dataflow.definition(source.tile);
    if (op && op->family() == ir::Family::Read) loads.push_back(op);
    if (op && (op->is_elementwise() || op->code == ir::Opcode::Cat || op->code == ir::Opcode::Extract))
      work.insert(work.end(), op->operands.begin(), op->operands.end());
  }
  return loads;
}

}  // namespace anytile::gpu
