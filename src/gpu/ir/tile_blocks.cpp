#include "gpu/ir/tile_blocks.h"

#include "transform/editor.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kGroupWidth = 16;

/// The quotient and the remainder, for the price of one division.
std::pair<Val, Val> divide(Val dividend, Val divisor) {
  const Val quotient = dividend / maximum(divisor, 1);  // Or it would branch around a division by zero.
  return {quotient, dividend - quotient * divisor};
}

void add_loop(ScalarBuilder& out, Val first, Val end, Val step, const std::function<void(Val)>& body) {
  std::vector<ir::Block> regions;
  regions.push_back(out.region({i32_type()}, [&](std::span<const Val> counter) {
    body(counter[0]);
    out.add(Opcode::Continue, {});
  }));
  out.add(Opcode::For, {first, end, step}, {}, {{Attr::UnsignedCompare, 1}}, std::move(regions));
}

/// This CTA's number, and how many there are. Those that share a tile block count as one.
std::pair<Val, Val> place_among_ctas(ScalarBuilder& out) {
  const int together = ctas_per_tile_block(out.function());
  return {out.special(Special::CtaX) / together, out.special(Special::Ctas) / together};
}

}  // namespace

BlockCoordinates grid_size(ScalarBuilder& out) {
  const std::vector<Val> extents = out.add(Opcode::GridSize, {}, std::vector(3, i32_type()));
  return {extents[0], extents[1], extents[2]};
}

BlockCoordinates Rasterisation::locate(Val number, const BlockCoordinates& grid) const {
  const Val fast = grid[is_y_fastest], slow = grid[!is_y_fastest];
  const Val width = is_grouped ? minimum(fast, kGroupWidth) : fast;
  const auto [plane, in_plane] = divide(number, grid[0] * grid[1]);
  const auto [group, in_group] =
      is_grouped ? divide(in_plane, width * slow) : std::pair(number.builder->i32(0), in_plane);
  const auto [along_slow, along_fast] =
      divide(in_group, is_grouped ? minimum(fast - group * width, width) : width);
  BlockCoordinates found{group * width + along_fast, along_slow, plane};
  if (is_y_fastest) std::swap(found[0], found[1]);
  return found;
}

void add_tile_block(ScalarBuilder& out, std::vector<Op> body, const BlockCoordinates& coordinates) {
  ir::Block block{{}, std::move(body)};
  std::map<Value, Value> replacements;
  ir::walk(block, [&](Op& op) {
    for (size_t axis = 0; op.code == Opcode::BlockId && axis < 3; ++axis)
      replacements[op.results[axis]] = coordinates[axis].value;
    for (Value& operand : op.operands)
      if (replacements.contains(operand)) operand = replacements[operand];
  });
  transform::for_each_block(block, [](ir::Block& inner) {
    std::erase_if(inner.ops, [](const Op& op) { return op.code == Opcode::BlockId; });
  });
  std::vector<ir::Block> regions;
  regions.push_back(std::move(block));
  out.add(Opcode::TileBlock, {}, {}, {}, std::move(regions));
}

void add_static_scheduler(ScalarBuilder& out, Val count, const std::function<void(Val number)>& body) {
  const auto [place, width] = place_among_ctas(out);
  add_loop(out, place, count, width, body);
}

Val number_in_round(Val round, Val first, Val place, Val width) {
  return round * width + select(equal((round ^ first) & 1, 0), place, width - 1 - place);
}

void add_round_scheduler(ScalarBuilder& out, const std::function<void(Val number)>& body) {
  const std::pair<Val, Val> among = place_among_ctas(out);
  const Val first = out.special(Special::FirstRound), end = out.special(Special::EndRound);
  add_loop(out, first, end, out.i32(1),
           [&](Val round) { body(number_in_round(round, first, among.first, among.second)); });
}

}  // namespace anytile::gpu
