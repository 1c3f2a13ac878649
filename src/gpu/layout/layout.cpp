#include "gpu/layout/layout.h"

#include <set>

#include "gpu/ir/schedule.h"
#include "support/support.h"

namespace anytile::gpu {
namespace {

constexpr int kBankRowBytes = 128;  // 32 banks of 4 bytes

/// Appends each of `candidates` that is new, until there are `limit`.
void extend(std::vector<uint32_t>& order, const std::vector<uint32_t>& candidates, int limit) {
  for (const uint32_t position : candidates)
    if (position != 0 && std::ssize(order) < limit && !contains(order, position)) order.push_back(position);
}

}  // namespace

std::vector<uint32_t> axis_bits(const ir::Shape& shape, size_t axis) {
  const int64_t stride = ir::row_major_strides(shape)[axis];
  std::vector<uint32_t> bits;
  for (int64_t step = 1; step < shape[axis]; step *= 2) bits.push_back(step * stride);
  return bits;
}

LinearMap coordinate_map(const ir::Shape& shape, size_t axis) {
  const LinearMap along{axis_bits(shape, axis)};
  LinearMap map = LinearMap::identity(exponent_of(ir::size_of(shape)));
  for (uint32_t& base : map.bases) base = along.source_of(base);
  return map;
}

LinearMap dropping_axis(const ir::Shape& shape, size_t axis) {
  const int64_t stride = ir::row_major_strides(shape)[axis];
  LinearMap map = LinearMap::identity(exponent_of(ir::size_of(shape)));
  for (uint32_t& base : map.bases)
    if (base >= stride) base = base / (stride * shape[axis]) * stride;
  return map;
}

LinearMap source_positions(const ir::Function& function, const ir::Op& op) {
  const ir::Shape &from = function.type(op.operands[0]).shape, &to = function.type(op.result()).shape;
  if (op.code == ir::Opcode::Reshape) return LinearMap::identity(exponent_of(ir::size_of(to)));
  LinearMap map;
  for (size_t axis = to.size(); axis-- > 0;) {
    std::vector<uint32_t> bits = axis_bits(
        from, op.code == ir::Opcode::Permute ? op.attrs.integers(ir::Attr::Permutation)[axis] : axis);
    bits.resize(exponent_of(to[axis]));
    map.bases.insert(map.bases.end(), bits.begin(), bits.end());
  }
  return map;
}

LinearMap embedding(const ir::Shape& part, const ir::Shape& whole) {
  LinearMap map;
  for (size_t axis = part.size(); axis-- > 0;) {
    const std::vector<uint32_t> bits = axis_bits(whole, axis);
    map.bases.insert(map.bases.end(), bits.begin(), bits.begin() + exponent_of(part[axis]));
  }
  return map;
}

LinearMap projection(const ir::Shape& whole, const ir::Shape& part) {
  const LinearMap inside = embedding(part, whole);
  LinearMap map = LinearMap::identity(exponent_of(ir::size_of(whole)));
  for (uint32_t& base : map.bases) base = inside.source_of(base);
  return map;
}

Layout blocked_layout(const std::vector<uint32_t>& positions, int64_t width, ThreadShape threads) {
  size_t next = 0;
  const auto deal = [&](LinearMap& map, int64_t bits) {
    for (; bits > 0; --bits) map.bases.push_back(next < positions.size() ? positions[next++] : 0);
  };
  Layout layout;
  deal(layout.registers,
       std::min<int64_t>(exponent_of(width), std::ssize(positions) - exponent_of(threads.threads())));
  deal(layout.lanes, exponent_of(threads.lanes));
  deal(layout.warps, exponent_of(threads.warps));
  deal(layout.registers, static_cast<int64_t>(positions.size() - next));
  return layout;
}

Layout default_layout(int64_t size, ThreadShape threads) {
  return blocked_layout(LinearMap::identity(exponent_of(size)).bases, 4, threads);
}

Layout reduction_layout(int64_t size, const std::vector<uint32_t>& reduced, ThreadShape threads) {
  std::vector<uint32_t> order = reduced;
  extend(order, LinearMap::identity(exponent_of(size)).bases, INT32_MAX);
  return blocked_layout(order, size, threads);
}

std::vector<int> lane_swaps(const Layout& from, const Layout& to) {
  std::vector<int> swaps;
  for (int bit = 0; from.warps == to.warps && bit < from.lanes.bits(); ++bit) {
    const uint32_t given = from.lanes.bases[bit], wanted = to.lanes.bases[bit];
    if (given == wanted) continue;
    if (given == 0 || wanted == 0 || !from.registers.source_of(wanted) || !to.registers.source_of(given))
      return {};
    swaps.push_back(bit);
  }
  return swaps;
}

bool needs_shared_memory(const Layout& from, const Layout& to) {
  // One shuffle for each register does it if all lanes want the same register of their sources.
  return lane_swaps(from, to).empty() &&
         (from.warps != to.warps || (to.lanes.reach() & from.registers.reach()) != 0);
}

LinearMap exchange_offsets(const Layout& writer, const Layout& reader, int element_bytes, bool read_often) {
  // Offset bits, lowest first: one access, then the rest of a row of banks, then the rows.
  std::vector<uint32_t> order;
  const int vector_limit = exponent_of(kVectorBytes / element_bytes),
            row_bits = exponent_of(kBankRowBytes / element_bytes);
  extend(order, reader.registers.masked(writer.registers.reach()).bases, vector_limit);
  const int writer_vector_bits = static_cast<int>(order.size());
  if (read_often) extend(order, reader.registers.bases, vector_limit);
  const size_t vector_bits = order.size();
  extend(order, reader.lanes.bases, row_bits);
  extend(order, writer.threads().bases, INT32_MAX);
  extend(order, writer.registers.bases, INT32_MAX);

  const LinearMap positions{order};
  LinearMap offsets = LinearMap::identity(static_cast<int>(std::bit_width(positions.reach())));
  for (uint32_t& base : offsets.bases) base = positions.source_of(base);

  // Lanes that write together but to different rows each flip a bank bit that no other lane varies.
  std::vector<uint32_t> together;
  extend(together, writer.lanes.bases, row_bits - writer_vector_bits);
  size_t bank = vector_bits;
  for (const uint32_t position : together) {
    if (positions.source_of(position) >> row_bits == 0) continue;
    while (static_cast<int>(bank) < row_bits && contains(together, order[bank])) ++bank;
    if (static_cast<int>(bank) < row_bits) offsets.bases[exponent_of(position)] ^= 1U << bank++;
  }
  return offsets;
}

int bank_conflicts(const LinearMap& lane_offsets, int64_t bytes) {
  constexpr uint32_t kBanks = 32, kBankBytes = 4;
  // Wide accesses are served a few lanes at a time. The map is linear, so the first group of lanes is typical
  // of all.
  const int64_t words = std::max<int64_t>(bytes / kBankBytes, 1),
                together = std::min(int64_t{1} << lane_offsets.bits(), kBanks / words);
  std::array<std::set<uint32_t>, kBanks> asked;
  for (uint32_t lane = 0; lane < together; ++lane)
    for (uint32_t word = lane_offsets(lane) / kBankBytes, end = word + words; word < end; ++word)
      asked[word % kBanks].insert(word);
  return static_cast<int>(std::ranges::max(asked, {}, &std::set<uint32_t>::size).size());
}

}  // namespace anytile::gpu
