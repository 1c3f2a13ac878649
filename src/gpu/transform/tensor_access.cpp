#include "gpu/transform/tensor_access.h"

#include "gpu/layout/mma_layouts.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kTmaAlignment = 16, kTmaMaxBox = 256;
constexpr size_t kTmaMaxRank = 5;

std::optional<Obstacle> why_not_along(const KernelAnalysis& kernel, const analysis::ViewAxis& along) {
  const auto is_i32 = [&](Value value) { return !value || kernel.type(value).scalar() == Scalar::I32; };
  if (!is_i32(along.index) || !is_i32(along.extent.value) || along.extent.constant > INT32_MAX)
    return Obstacle{"it is indexed with 64 bits", "use 32-bit indices"};
  if (along.extent.is(0)) return Obstacle{"its array is empty", ""};
  if (along.stride.value ? kernel.facts[along.stride.value].lowest < 0 : along.stride.constant < 0)
    return Obstacle{"a stride may be negative", "pass a contiguous copy of the array"};
  return std::nullopt;
}

}  // namespace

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
  if (view.axes.size() > kTmaMaxRank || long_axes < 1 || long_axes > 2)
    return Obstacle{"its tile is not a matrix of an array of at most five axes",
                    "use a tile with just two axes longer than 1"};
  const analysis::ViewAxis& inner = view.axes[result.order[0]];
  if (!inner.stride.is(1))
    return Obstacle{"neither of its axes is contiguous", "pass a contiguous copy of the array"};
  if (kernel.facts[view.base].divisibility < kTmaAlignment)
    return Obstacle{"its array is not aligned to 16 bytes",
                    "pass an array that starts at a multiple of 16 bytes"};

  const auto is_known_to_host = [&](Value value) { return !value || kernel.dataflow.parameter(value); };
  result.is_known_to_host = is_known_to_host(view.base);
  for (const analysis::ViewAxis& along : view.axes) {
    if (const std::optional<Obstacle> obstacle = why_not_along(kernel, along)) return *obstacle;
    if (&along != &inner &&
        kernel.facts.divisibility(along.stride) * ir::byte_size(view.scalar) < kTmaAlignment)
      return Obstacle{"a stride is not a multiple of 16 bytes",
                      "pad the array's rows to a multiple of 16 bytes"};
    result.is_known_to_host &= is_known_to_host(along.extent.value) && is_known_to_host(along.stride.value);
  }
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
  return {{Attr::Box, extents}, {Attr::Order, access.order}, {Attr::Swizzle, swizzle_bytes}};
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
