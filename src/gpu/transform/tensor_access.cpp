#include "gpu/transform/tensor_access.h"

#include "gpu/transform/narrow_accesses.h"

#include "gpu/layout/mma_layouts.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kTmaAlignment = 16, kTmaMaxBox = 256;
constexpr size_t kTmaMaxRank = 5;

bool is_narrow(const KernelAnalysis& kernel, const analysis::ViewAxis& axis) {
  const auto is_i32 = [&](Value value) { return !value || kernel.type(value).scalar() == Scalar::I32; };
  return is_i32(axis.index) && is_i32(axis.extent.value) && axis.extent.constant <= INT32_MAX;
}

bool is_host_number(const KernelAnalysis& kernel, Value value) {
  return !value || kernel.dataflow.parameter(value);
}

bool may_be_negative(const KernelAnalysis& kernel, analysis::Dimension stride) {
  return (stride.value ? kernel.facts[stride.value].lowest : stride.constant) < 0;
}

/// The pointer parameter that `pointer` is an offset from, if there is one.
Value array_behind(const analysis::Dataflow& dataflow, Value pointer) {
  while (!dataflow.parameter(pointer)) {
    const Op* op = dataflow.definition(pointer);
    if (!op ||
        (op->code != Opcode::Offset && op->code != Opcode::Assume && op->family() != ir::Family::Rearrange))
      return {};
    pointer = op->operands[0];
  }
  return pointer;
}

bool can_be_displaced(const KernelAnalysis& kernel, const analysis::View& view,
                      const analysis::ViewAxis& inner) {
  const Value array = array_behind(kernel.dataflow, view.base);
  // A box must start at a multiple of 16 bytes, and a window's start depends on the extent.
  const bool has_aligned_end =
      kernel.facts.divisibility(inner.extent) * ir::byte_size(view.scalar) >= kTmaAlignment;
  return array && kernel.facts[array].divisibility >= kTmaAlignment &&
         (has_host_extent(kernel, inner) || has_aligned_end) &&
         std::ranges::all_of(view.axes, [&](const analysis::ViewAxis& axis) {
           return axis.tile == 1 ||
                  (is_host_number(kernel, axis.stride.value) && !may_be_negative(kernel, axis.stride));
         });
}

}  // namespace

bool has_host_extent(const KernelAnalysis& kernel, const analysis::ViewAxis& axis) {
  return is_narrow(kernel, axis) && is_host_number(kernel, axis.extent.value);
}

std::variant<TensorAccess, Obstacle> describe_to_tma(const KernelAnalysis& kernel, const Target& target,
                                                     const Op& access) {
  if (!analysis::is_view_access(access))
    return Obstacle{"it is gathered, not loaded from a view", "load it as a tile of the array"};
  if (access.attrs.hint(target.architecture(), "allow_tma") == 0)
    return Obstacle{"the kernel says allow_tma=False", "leave that hint out"};
  const analysis::View view = analysis::accessed_view(kernel.dataflow, access);
  TensorAccess result;
  for (size_t axis = view.axes.size(); axis-- > 0;) result.order.push_back(number(axis));
  std::ranges::stable_sort(result.order, {}, [&](int64_t axis) {
    return std::pair(view.axes[axis].tile == 1, !view.axes[axis].stride.is(1));
  });
  const int64_t long_axes = std::ranges::count_if(view.axes, [](const auto& axis) { return axis.tile > 1; });
  if (long_axes < 1 || long_axes > 2)
    return Obstacle{"its tile is not a matrix", "use a tile with just two axes longer than 1"};
  const analysis::ViewAxis& inner = view.axes[result.order[0]];
  if (!inner.stride.is(1))
    return Obstacle{"neither of its axes is contiguous", "pass a contiguous copy of the array"};
  if (kernel.facts[view.base].divisibility < kTmaAlignment) return misaligned_start(kernel, view);

  result.is_known_to_host = kernel.dataflow.parameter(view.base).has_value();
  std::optional<Obstacle> not_whole;  // Why no map has the view's own axes.
  if (view.axes.size() > kTmaMaxRank) not_whole = Obstacle{"its array has more than five axes", "merge some"};
  for (const analysis::ViewAxis& along : view.axes) {
    if (along.extent.is(0)) return Obstacle{"its array is empty", ""};
    if (&along != &inner &&
        kernel.facts.divisibility(along.stride) * ir::byte_size(view.scalar) < kTmaAlignment)
      return Obstacle{"a stride is not a multiple of 16 bytes",
                      "pad the array's rows to a multiple of 16 bytes"};
    if (!is_narrow(kernel, along)) not_whole = Obstacle{"it is indexed with 64 bits", "use 32-bit indices"};
    if (may_be_negative(kernel, along.stride))
      not_whole = Obstacle{"a stride may be negative", "pass a contiguous copy of the array"};
    result.is_known_to_host &= has_host_extent(kernel, along) && is_host_number(kernel, along.stride.value);
  }
  if ((not_whole || !result.is_known_to_host) && can_be_displaced(kernel, view, inner))
    return TensorAccess{result.order, true,
                        kernel.dataflow.parameter(array_behind(kernel.dataflow, view.base))};
  if (not_whole) return *not_whole;
  return result;
}

bool view_varies_in(const analysis::Dataflow& dataflow, const Op& loop, Value view) {
  constexpr std::array kSteps{Opcode::MakePartitionView, Opcode::MakeTensorView, Opcode::Assume,
                              Opcode::Constant};
  const Op* op = dataflow.definition(view);
  if (!op) return dataflow.block_of(view) == &loop.body();
  if (!dataflow.ancestor_in(&loop.body(), *op)) return false;
  return !contains(kSteps, op->code) || std::ranges::any_of(op->operands, [&](Value operand) {
    return view_varies_in(dataflow, loop, operand);
  });
}

ir::Attributes Box::attributes(const TensorAccess& access) const {
  ir::Integers extents{inner, outer};
  extents.resize(access.order.size(), 1);
  ir::Attributes attrs{{Attr::Box, extents}, {Attr::Order, access.order}, {Attr::Swizzle, swizzle_bytes}};
  if (access.displaced_from) attrs.set(Attr::Displaced, number(*access.displaced_from));
  return attrs;
}

std::optional<Box> largest_box(const ir::Type& shared, const TensorAccess& access) {
  const int bytes = shared.element.bytes();
  const std::vector<uint32_t> inner =
      LinearMap{axis_bits(shared.shape, access.order[0])}.then(shared.offsets).bases;
  if (shared.shape[access.order[0]] == shared.size()) {
    const bool fits =
        LinearMap{inner} == LinearMap::identity(shared.offsets.bits()) && bytes_of(shared) >= kTmaAlignment;
    return fits ? std::optional(Box{std::min(shared.size(), kTmaMaxBox)}) : std::nullopt;
  }
  const std::vector<uint32_t> outer =
      LinearMap{axis_bits(shared.shape, access.order[1])}.then(shared.offsets).bases;
  const SwizzledMatrix whole{shared.shape[access.order[0]], shared.shape[access.order[1]], bytes};
  const SwizzledMatrix box{whole.panel_width(), std::min(whole.outer, kTmaMaxBox), bytes};
  if (box.swizzle_bytes() < 32 || box.outer < 8) return std::nullopt;
  // The tile may be part of a larger one, whose panels are further apart than its own would be.
  LinearMap within{{inner.begin(), inner.begin() + exponent_of(box.inner)}};
  within.bases.insert(within.bases.end(), outer.begin(), outer.begin() + exponent_of(box.outer));
  const bool fits =
      within == box.offsets(false) && std::ranges::all_of(shared.offsets.bases, [&](uint32_t base) {
        return contains(within.bases, base) || (base & within.reach()) == 0;
      });
  return fits ? std::optional(Box{box.inner, box.outer, box.swizzle_bytes()}) : std::nullopt;
}

}  // namespace anytile::gpu
