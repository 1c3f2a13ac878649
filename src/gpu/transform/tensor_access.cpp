#include "gpu/transform/tensor_access.h"

#include "support/support.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;
using ir::Value;

constexpr int64_t kTmaAlignment = 16;
constexpr size_t kTmaMaxRank = 5;
constexpr int64_t kTmaMaxBox = 256;
constexpr int64_t kRowsOfAWarp = 16;
constexpr const char* kPadRows = "pad the array's rows to a multiple of 16 bytes";

std::optional<HostValue> host_value(const analysis::Dataflow& dataflow, analysis::Dimension dimension) {
  if (!dimension.value) return HostValue{{}, dimension.constant};
  const std::optional<size_t> parameter = dataflow.parameter(dimension.value);
  return parameter ? std::optional(HostValue{parameter}) : std::nullopt;
}

TensorAttempt try_store(const KernelAnalysis& kernel, const Target& target, const Op& store,
                        const Layout& layout) {
  TensorAttempt attempt = describe_to_tma(kernel, target, store);
  auto* access = std::get_if<TensorAccess>(&attempt);
  if (!access) return attempt;
  const int bytes = access->matrix.element_bytes;
  const int64_t columns = access->matrix.inner;
  access->matrix = {std::min<int64_t>(columns, 128 / bytes), kRowsOfAWarp, bytes};
  access->choose_box();
  if (access->axes[0] < access->axes[1] || layout.lanes.bases[2] != columns || layout.warps.ignored() != 0 ||
      (layout.warps.reach() & (access->matrix.inner - 1)) != 0 || access->matrix.swizzle_bytes() < 32)
    return Obstacle{"its rows are not those of the accumulator",
                    "store to an array whose last axis is contiguous, at least 32 bytes of a row at a time"};
  if (kernel.effects.has_earlier_conflict(store) || kernel.effects.has_later_conflict(store))
    return Obstacle{"it is ordered with another access",
                    "store once, to an array that the kernel does not read"};
  const analysis::ViewAxis row = analysis::accessed_view(kernel.dataflow, store).axes[access->axes[0]];
  if (kernel.facts.divisibility(row.extent) * bytes < kTmaAlignment)
    return Obstacle{"its rows are not a multiple of 16 bytes long, and TMA would write past their ends",
                    kPadRows};
  return attempt;
}

}  // namespace

void TensorAccess::choose_box(bool in_halves) {
  const bool halves_outer = in_halves && matrix.inner == matrix.panel_width();
  map.box.assign(axes.size(), 1);
  map.box[0] = matrix.panel_width();
  map.box[1] = std::min(halves_outer ? matrix.outer / 2 : matrix.outer, kTmaMaxBox);
  map.swizzle_bytes = static_cast<int>(matrix.swizzle_bytes());
}

TensorAttempt describe_to_tma(const KernelAnalysis& kernel, const Target& target, const Op& access) {
  const analysis::Dataflow& dataflow = kernel.dataflow;
  if (access.attrs.hint(target.architecture(), "allow_tma") == 0)
    return Obstacle{"the kernel says allow_tma=False", "leave that hint out"};
  const analysis::View view = analysis::accessed_view(dataflow, access);
  const int bytes = ir::byte_size(view.scalar);
  std::vector<size_t> axes(view.axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis] = axes.size() - 1 - axis;
  std::ranges::stable_sort(axes, {}, [&](size_t axis) {
    return std::pair(view.axes[axis].tile == 1, !view.axes[axis].stride.is(1));
  });
  if (axes.size() > kTmaMaxRank ||
      std::ranges::count_if(view.axes, [](const auto& axis) { return axis.tile > 1; }) != 2)
    return Obstacle{"its tile is not a matrix of an array of at most five axes",
                    "use a tile with just two axes longer than 1"};
  if (!view.axes[axes[0]].stride.is(1))
    return Obstacle{"neither of its axes is contiguous", "pass a contiguous copy of the array"};
  if (kernel.facts[view.base].divisibility < kTmaAlignment)
    return Obstacle{"its array is not aligned to 16 bytes",
                    "pass an array that starts at a multiple of 16 bytes"};
  const std::optional<size_t> base = dataflow.parameter(view.base);
  if (!base)
    return Obstacle{"its view is not a whole argument",
                    "slice the array before the launch, not in the kernel"};

  TensorAccess result{
      {*base, bytes, {}, {}, {}}, axes, {view.axes[axes[0]].tile, view.axes[axes[1]].tile, bytes}};
  result.map.rounds_to_tf32 = kernel.function.type(analysis::accessed_tile(access)).scalar() != view.scalar;
  for (const size_t axis : axes) {
    const analysis::ViewAxis& along = view.axes[axis];
    const std::optional<HostValue> extent = host_value(dataflow, along.extent),
                                   stride = host_value(dataflow, along.stride);
    if (!extent || !stride)
      return Obstacle{"its view is not a whole argument",
                      "slice the array before the launch, not in the kernel"};
    const auto is_i32 = [&](Value value) {
      return !value || kernel.function.type(value).scalar() == ir::Scalar::I32;
    };
    if (!is_i32(along.index) || !is_i32(along.extent.value) || along.extent.constant > INT32_MAX)
      return Obstacle{"it is indexed with 64 bits", "use 32-bit indices"};
    if (along.extent.is(0)) return Obstacle{"its array is empty", ""};
    if (along.stride.value ? kernel.facts[along.stride.value].lowest < 0 : along.stride.constant < 0)
      return Obstacle{"a stride may be negative", "pass a contiguous copy of the array"};
    if (axis != axes[0] && kernel.facts.divisibility(along.stride) * bytes < kTmaAlignment)
      return Obstacle{"a stride is not a multiple of 16 bytes", kPadRows};
    result.map.extents.push_back(*extent);
    result.map.strides.push_back(*stride);
  }
  return result;
}

TensorStores plan_tensor_stores(const KernelAnalysis& kernel, const Target& target,
                                const WgmmaProducts& wgmma, const std::map<Value, Layout>& layouts,
                                Notes& notes) {
  TensorStores stores;
  ir::walk(kernel.function.body, [&](const Op& op) {
    if (op.code != ir::Opcode::StoreView) return;
    const TileSources::Source& source = kernel.sources[analysis::accessed_tile(op)];
    if (!source.held || source.positions != LinearMap::identity(source.positions.bits())) return;
    const Layout& layout = layouts.at(source.held);
    if (std::ranges::none_of(wgmma, [&](Value product) { return layouts.at(product) == layout; })) return;
    const TensorAttempt attempt = try_store(kernel, target, op, layout);
    if (const auto* obstacle = std::get_if<Obstacle>(&attempt))
      notes.push_back({op.location, "the store is not done by TMA", *obstacle});
    else
      stores[&op] = std::get<TensorAccess>(attempt);
  });
  return stores;
}

}  // namespace anytile::codegen::gpu
