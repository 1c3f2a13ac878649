#include "gpu/transform/tensor_access.h"

#include "gpu/transform/narrow_accesses.h"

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

/// The i32 that `wide` is an extension of, or the constant that it is.
std::optional<analysis::Dimension> narrow_factor(const analysis::Dataflow& dataflow, Value wide) {
  if (const std::optional<uint64_t> bits = dataflow.splat(wide))
    return *bits <= INT32_MAX ? std::optional(analysis::Dimension{{}, number(*bits)}) : std::nullopt;
  const Op* op = dataflow.definition(dataflow.without_assumptions(wide));
  if (!op || op->code != Opcode::ExtI || !op->attrs.flag(Attr::Signed) ||
      dataflow.function().type(op->operands[0]).scalar() != Scalar::I32)
    return std::nullopt;
  return analysis::Dimension{op->operands[0]};
}

/// Whether `extent` is 32 bits of the distance from `start` to a stop. That is how an array with 32-bit
/// indices is sliced by 64-bit numbers, so they fit too.
bool counts_from(const analysis::Dataflow& dataflow, Value extent, Value start) {
  const Op* narrowed = extent ? dataflow.definition(dataflow.without_assumptions(extent)) : nullptr;
  const Op* distance =
      narrowed && narrowed->code == Opcode::TruncI ? dataflow.definition(narrowed->operands[0]) : nullptr;
  return distance && distance->code == Opcode::SubI && distance->operands[1] == start;
}

bool is_same_number(const analysis::Dataflow& dataflow, analysis::Dimension a, analysis::Dimension b) {
  return a.value && b.value ? dataflow.without_assumptions(a.value) == dataflow.without_assumptions(b.value)
                            : !a.value && b.is(a.constant);
}

}  // namespace

std::optional<Slice> as_slice(const KernelAnalysis& kernel, const analysis::View& view) {
  const analysis::Dataflow& dataflow = kernel.dataflow;
  const auto is_known = [&](analysis::Dimension number) {
    return !number.value || dataflow.parameter(number.value);
  };
  const auto fits = [&](size_t sliced) {
    return std::ranges::all_of(view.axes, [&](const analysis::ViewAxis& axis) {
      return is_known(axis.stride) && (&axis == &view.axes[sliced] || is_known(axis.extent));
    });
  };
  if (dataflow.parameter(view.base)) {
    const size_t axis =
        std::ranges::find_if_not(view.axes, is_known, &analysis::ViewAxis::extent) - view.axes.begin();
    return axis < view.axes.size() && fits(axis) ? std::optional(Slice{view.base, axis, {}}) : std::nullopt;
  }
  const Op* offset = dataflow.definition(dataflow.without_assumptions(view.base));
  if (!offset || offset->code != Opcode::Offset || !dataflow.parameter(offset->operands[0]) ||
      kernel.facts[offset->operands[0]].divisibility < kTmaAlignment)
    return std::nullopt;
  const Op* product = dataflow.definition(dataflow.without_assumptions(offset->operands[1]));
  if (!product || product->code != Opcode::MulI || kernel.type(product->result()).scalar() != Scalar::I64)
    return std::nullopt;
  for (const size_t side : {0, 1}) {
    const auto start = narrow_factor(dataflow, product->operands[side]),
               stride = narrow_factor(dataflow, product->operands[1 - side]);
    for (size_t axis = 0; stride && axis < view.axes.size(); ++axis)
      if (is_same_number(dataflow, *stride, view.axes[axis].stride) && fits(axis) &&
          (start || counts_from(dataflow, view.axes[axis].extent.value, product->operands[side])))
        return Slice{offset->operands[0], axis, start.value_or(analysis::Dimension{product->operands[side]})};
  }
  return std::nullopt;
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
  if (view.axes.size() > kTmaMaxRank || long_axes < 1 || long_axes > 2)
    return Obstacle{"its tile is not a matrix of an array of at most five axes",
                    "use a tile with just two axes longer than 1"};
  const analysis::ViewAxis& inner = view.axes[result.order[0]];
  if (!inner.stride.is(1))
    return Obstacle{"neither of its axes is contiguous", "pass a contiguous copy of the array"};
  if (kernel.facts[view.base].divisibility < kTmaAlignment) return misaligned_start(kernel, view);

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
  const std::optional<Slice> slice = result.is_known_to_host ? std::nullopt : as_slice(kernel, view);
  if (slice && &view.axes[slice->axis] != &inner && view.axes.size() + 2 <= kTmaMaxRank) {
    result.is_known_to_host = true;
    result.sliced_axis = std::ranges::find(result.order, number(slice->axis)) - result.order.begin();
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
  ir::Attributes attrs{{Attr::Box, extents}, {Attr::Order, access.order}, {Attr::Swizzle, swizzle_bytes}};
  if (access.sliced_axis) attrs.set(Attr::Axis, *access.sliced_axis);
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
