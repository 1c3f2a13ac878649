#include "gpu/layout/access_pattern.h"

#include "gpu/ir/schedule.h"
#include "support/support.h"

namespace anytile::gpu {
namespace {

struct Run {
  int64_t contiguous = 1;
  int64_t aligned_bytes = 1;
  int64_t uniform = 1;
  int64_t convex = 1;
};

Run view_run(const analysis::View& view, const analysis::IndexFacts& facts, size_t axis) {
  const analysis::ViewAxis& along = view.axes[axis];
  if (!along.stride.is(1)) return {};
  int64_t aligned_bytes = facts[view.base].divisibility;
  for (const analysis::ViewAxis& other : view.axes)
    if (&other != &along)
      aligned_bytes = std::min(aligned_bytes, facts.divisibility(other.stride) * ir::byte_size(view.scalar));
  return {along.tile, aligned_bytes, facts.divisibility(along.extent), along.tile};
}

Run pointer_run(const ir::Op& access, const analysis::IndexFacts& facts, size_t axis) {
  const analysis::AxisFacts& pointers = facts[access.operands[0]].axes[axis];
  const ir::Value mask = analysis::access_mask(access);
  return {pointers.contiguity, pointers.divisibility,
          mask ? facts[mask].axes[axis].constancy : pointers.contiguity,
          mask ? facts[mask].axes[axis].convexity : pointers.contiguity};
}

}  // namespace

AccessPattern::AccessPattern(const analysis::Dataflow& dataflow, const analysis::IndexFacts& facts,
                             const ir::Op& access) {
  // A view's type has the shape of its tiles, and pointers have that of theirs.
  const ir::Type& tile = dataflow.function().type(analysis::accessed_location(access));
  element_bytes_ = ir::byte_size(tile.scalar());
  is_view_ = analysis::is_view_access(access);
  for (size_t axis = 0; axis < tile.rank(); ++axis) {
    const Run run = analysis::is_view_access(access)
                        ? view_run(analysis::accessed_view(dataflow, access), facts, axis)
                        : pointer_run(access, facts, axis);
    const std::vector<uint32_t> bits = axis_bits(tile.shape, axis);
    if (run.contiguous < contiguous_run_) {
      order_.insert(order_.begin() + exponent_of(contiguous_run_), bits.begin(), bits.end());
      continue;
    }
    order_.insert(order_.begin(), bits.begin(), bits.end());
    nearest_axis_ = axis;
    contiguous_run_ = run.contiguous;
    max_width_ =
        std::clamp(std::min(run.aligned_bytes, kVectorBytes) / element_bytes_, int64_t{1}, run.contiguous);
    if (access.is_atomic())
      max_width_ = std::clamp<int64_t>(access.attrs.get(ir::Attr::Width), 1, max_width_);
    uniform_run_ = run.uniform;
    convex_run_ = run.convex;
  }
}

int64_t AccessPattern::width(const Layout& layout) const {
  int bits = 0;
  while (int64_t{1} << bits < max_width_ && bits < layout.registers.bits() &&
         layout.registers.bases[bits] == order_[bits])
    ++bits;
  return int64_t{1} << bits;
}

Layout AccessPattern::widened(Layout layout) const {
  const auto after_vector = order_.begin() + exponent_of(max_width_);
  std::vector<uint32_t>&lanes = layout.lanes.bases, &registers = layout.registers.bases;
  for (const uint32_t position : std::span(order_.begin(), after_vector)) {
    const auto lane = std::ranges::find(lanes, position);
    const auto nearest = std::find_first_of(after_vector, order_.end(), registers.begin(), registers.end());
    if (lane != lanes.end() && nearest != order_.end())
      std::iter_swap(lane, std::ranges::find(registers, *nearest));
  }
  return layout;
}

int64_t AccessPattern::pieces_touched(const Layout& layout, int64_t bytes) const {
  // Neighbours along the nearest axis are taken to be close even when that is not proved.
  const size_t near_bits = std::min<size_t>(exponent_of(bytes / element_bytes_), order_.size());
  const std::span near = std::span(order_).first(
      contiguous_run_ > 1 ? std::min<size_t>(near_bits, exponent_of(contiguous_run_)) : near_bits);
  return int64_t{1} << std::ranges::count_if(
             layout.lanes.bases, [&](uint32_t base) { return base != 0 && !contains(near, base); });
}

int64_t AccessPattern::cost(const Layout& layout) const {
  return layout.register_count() / width(in_memory_order(layout)) *
         (1 + pieces_touched(layout, kLineBytes) + pieces_touched(layout, kSectorBytes) / 2);
}

}  // namespace anytile::gpu
