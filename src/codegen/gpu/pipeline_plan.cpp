#include "codegen/gpu/pipeline_plan.h"

#include "codegen/gpu/layout_assignment.h"
#include "ir/support.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr int64_t kTmaAlignment = 16;
constexpr size_t kTmaMaxRank = 5;
constexpr int64_t kTmaMaxBox = 256;
constexpr int64_t kRowsOfAWarp = 16;

/// A plan, or the reason why there is none.
using Attempt = std::variant<TensorAccess, std::string>;

class Planner {
 public:
  Planner(const KernelAnalysis& kernel, const Target& target, const WgmmaProducts& wgmma,
          const LayoutAssignment& layouts, Notes& notes)
      : kernel_(kernel),
        dataflow_(kernel.dataflow),
        target_(target),
        wgmma_(wgmma),
        layouts_(layouts),
        notes_(notes) {}

  PipelinePlan run() {
    ir::walk(kernel_.function.body, [&](const Op& op) {
      if (is_product(op) && wgmma_.contains(op.result()))
        for (const size_t factor : {0, 1}) consider_factor(op, factor);
    });
    plan_.producer = producer_for([&](Value tile) { return plan_.loads.contains(tile); });
    plan_block(kernel_.function.body);
    return std::move(plan_);
  }

 private:
  const ir::Type& type(Value value) const { return kernel_.function.type(value); }

  void consider_factor(const Op& product, size_t factor) {
    const Value tile = kernel_.sources[product.operands[factor]].held;
    if (tile && !considered_.insert(tile).second) return;
    const Op* load = tile ? dataflow_.definition(tile) : nullptr;
    const Attempt attempt = load && load->code == Opcode::LoadView
                                ? try_load(*load)
                                : Attempt("it is gathered or computed, not loaded from a view");
    if (const auto* reason = std::get_if<std::string>(&attempt))
      notes_.push_back(fmt::format("{}: the {} factor is not loaded by TMA, because {}",
                                   to_string(product.location), factor ? "second" : "first", *reason));
    else
      plan_.loads[tile] = std::get<TensorAccess>(attempt);
  }

  std::optional<HostValue> host_value(passes::Dimension dimension) const {
    if (!dimension.value) return HostValue{{}, dimension.constant};
    const std::optional<size_t> parameter = dataflow_.parameter(dimension.value);
    return parameter ? std::optional(HostValue{parameter}) : std::nullopt;
  }

  /// Everything but the box.
  Attempt describe(const Op& access) const {
    if (access.attrs.hint(target_.architecture(), "allow_tma") == 0) return "the kernel says allow_tma=False";
    const passes::View view = passes::accessed_view(dataflow_, access);
    const int bytes = ir::byte_size(view.scalar);
    std::vector<size_t> axes(view.axes.size());
    for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis] = axes.size() - 1 - axis;
    std::ranges::stable_sort(axes, {}, [&](size_t axis) {
      return std::pair(view.axes[axis].tile == 1, !view.axes[axis].stride.is(1));
    });
    if (axes.size() > kTmaMaxRank ||
        std::ranges::count_if(view.axes, [](const auto& axis) { return axis.tile > 1; }) != 2)
      return "its tile is not a matrix of an array of at most five axes";
    if (!view.axes[axes[0]].stride.is(1)) return "neither of its axes is contiguous";
    if (kernel_.facts[view.base].divisibility < kTmaAlignment) return "its array is not aligned to 16 bytes";
    const std::optional<size_t> base = dataflow_.parameter(view.base);
    if (!base) return "its view is not a whole argument";

    TensorAccess result{
        {*base, bytes, {}, {}, {}}, axes, {view.axes[axes[0]].tile, view.axes[axes[1]].tile, bytes}};
    for (const size_t axis : axes) {
      const passes::ViewAxis& along = view.axes[axis];
      const std::optional<HostValue> extent = host_value(along.extent), stride = host_value(along.stride);
      if (!extent || !stride) return "its view is not a whole argument";
      const auto is_i32 = [&](Value value) { return !value || type(value).scalar() == ir::Scalar::I32; };
      if (!is_i32(along.index) || !is_i32(along.extent.value) || along.extent.constant > INT32_MAX)
        return "it is indexed with 64 bits";
      if (along.extent.is(0)) return "its array is empty";
      if (along.stride.value ? kernel_.facts[along.stride.value].lowest < 0 : along.stride.constant < 0)
        return "a stride may be negative";
      if (axis != axes[0] && kernel_.facts.divisibility(along.stride) * bytes < kTmaAlignment)
        return "a stride is not a multiple of 16 bytes";
      result.map.extents.push_back(*extent);
      result.map.strides.push_back(*stride);
    }
    return result;
  }

  static void set_box(TensorAccess& access) {
    access.map.box.assign(access.axes.size(), 1);
    access.map.box[0] = access.matrix.panel_width();
    access.map.box[1] = std::min(access.matrix.outer, kTmaMaxBox);
    access.map.swizzle_bytes = static_cast<int>(access.matrix.swizzle_bytes());
  }

  /// The uses of `tile` that are not rearrangements, with the value that each sees.
  std::vector<std::pair<const Op*, Value>> final_uses(Value tile) const {
    std::vector<std::pair<const Op*, Value>> uses;
    for (const Op* user : dataflow_.users(tile)) {
      const auto more = user->family() == ir::Family::Rearrange ? final_uses(user->result())
                                                                : std::vector{std::pair(user, tile)};
      uses.insert(uses.end(), more.begin(), more.end());
    }
    return uses;
  }

  const Op* last_use(const Op& load) const {
    const Op* last = &load;
    for (const auto& use : final_uses(load.result()))
      last = std::max(last, dataflow_.ancestor_in(dataflow_.block_of(load), *use.first));
    return last;
  }

  /// Whether wgmma can read `seen`, a factor of `product`, straight from the loaded matrix.
  bool is_readable(const Op& product, Value seen, const Op& load, const TensorAccess& access) const {
    if (!is_product(product) || !wgmma_.contains(product.result()) || product.operands[2] == seen)
      return false;
    const ir::Shape &shape = type(seen).shape, &loaded = type(load.result()).shape;
    const auto bits_of = [&](size_t axis) {
      return LinearMap{axis_bits(shape, axis)}.then(kernel_.sources[seen].positions).bases;
    };
    const auto inner = axis_bits(loaded, access.axes[0]), outer = axis_bits(loaded, access.axes[1]);
    const auto rows = bits_of(shape.size() - 2), columns = bits_of(shape.size() - 1);
    // Only 16-bit factors may be contiguous along another axis than their depth.
    const bool any_order = access.matrix.element_bytes == 2;
    return (columns == inner && rows == outer && (any_order || product.operands[1] != seen)) ||
           (rows == inner && columns == outer && (any_order || product.operands[0] != seen));
  }

  template <typename IsStaged>
  ir::Function producer_for(const IsStaged& is_staged) const {
    ir::Function producer = kernel_.function;
    ir::walk(producer.body, [&](Op& op) {
      if (op.code == Opcode::LoadView && is_staged(op.result())) op.operands[1] = {};
    });
    passes::slice(producer,
                  [&](const Op& op) { return op.code == Opcode::LoadView && is_staged(op.result()); });
    return producer;
  }

  bool producer_needs_only_scalars(Value tile) const {
    bool only_scalars = true;
    const ir::Function producer = producer_for([&](Value value) { return value == tile; });
    const passes::Dataflow uses(producer);
    ir::walk(producer.body, [&](const Op& op) {
      for (const Value result : op.results)
        only_scalars &=
            result == tile ? uses.users(tile).empty() : !type(result).is_tile() || type(result).size() == 1;
      if (op.is_access())
        only_scalars &=
            op.family() == ir::Family::Read && kernel_.effects.is_stable(*dataflow_.definition(op.result()));
    });
    return only_scalars;
  }

  Attempt try_load(const Op& load) const {
    Attempt attempt = describe(load);
    auto* access = std::get_if<TensorAccess>(&attempt);
    if (!access) return attempt;
    if (type(load.operands[0]).padding_bits() != 0) return "its padding is not zero";
    if (!kernel_.effects.is_stable(load)) return "the kernel may write to its array";
    for (const auto& [user, seen] : final_uses(load.result()))
      if (!is_readable(*user, seen, load, *access))
        return "it is also used in a way that wgmma cannot read from shared memory";
    if (std::any_of(&load, last_use(load) + 1, passes::may_jump_out))
      return "the kernel may jump out before its last use";
    if (!producer_needs_only_scalars(load.result()))
      return "its position depends on tiles, or on memory that may change";
    set_box(*access);
    return attempt;
  }

  void consider_store(const Op& store) {
    const ir::Type& tile = type(passes::accessed_tile(store));
    const TileSources::Source& source = kernel_.sources[passes::accessed_tile(store)];
    if (!source.held || source.positions != LinearMap::identity(source.positions.bits())) return;
    const Layout& layout = layouts_.tiles.at(source.held);
    const auto is_accumulator = [&](Value product) { return layouts_.tiles.at(product) == layout; };
    if (plan_.loads.empty() || std::ranges::none_of(wgmma_, is_accumulator)) return;
    Attempt attempt = describe(store);
    if (auto* access = std::get_if<TensorAccess>(&attempt)) {
      const auto columns = access->matrix.inner;
      access->matrix = {std::min<int64_t>(columns, 128 / tile.element.bytes()), kRowsOfAWarp,
                        tile.element.bytes()};
      set_box(*access);
      if (access->axes[0] < access->axes[1] || layout.lanes.bases[2] != columns ||
          layout.warps.ignored() != 0 || (layout.warps.reach() & (access->matrix.inner - 1)) != 0 ||
          access->matrix.swizzle_bytes() < 32)
        attempt = "its rows are not those of the accumulator";
      else if (kernel_.effects.has_earlier_conflict(store) || kernel_.effects.has_later_conflict(store))
        attempt = "it is ordered with another access";
      else if (const passes::ViewAxis row = passes::accessed_view(dataflow_, store).axes[access->axes[0]];
               kernel_.facts.divisibility(row.extent) * tile.element.bytes() < kTmaAlignment)
        attempt = "its rows are not a multiple of 16 bytes long, and TMA would write past their ends";
    }
    if (const auto* reason = std::get_if<std::string>(&attempt))
      notes_.push_back(
          fmt::format("{}: the store is not done by TMA, because {}", to_string(store.location), *reason));
    else
      plan_.stores[&store] = std::get<TensorAccess>(attempt);
  }

  bool only_accumulates(const Op& loop, const Op& product) const {
    const Op& next = loop.body().ops.back();
    const auto slot = std::ranges::find(loop.carried(), product.operands[2]) - loop.carried().begin();
    const auto is_staged = [&](size_t factor) {
      return plan_.loads.contains(kernel_.sources[product.operands[factor]].held);
    };
    return slot < std::ssize(next.operands) && next.operands[slot] == product.result() && is_staged(0) &&
           is_staged(1) && !needs_partial_sums(kernel_.function, product) &&
           dataflow_.users(product.operands[2]).size() == 1 && dataflow_.users(product.result()).size() == 1;
  }

  bool can_overlap(const Op& loop) const {
    const std::vector<Op>& ops = loop.body().ops;
    return loop.code == Opcode::For && ops.back().code == Opcode::Continue &&
           std::ranges::any_of(ops, is_product) && std::ranges::all_of(ops, [&](const Op& op) {
             return is_product(op) ? only_accumulates(loop, op) : op.family() != ir::Family::Control;
           });
  }

  void plan_block(const ir::Block& block) {
    // A channel is waited for at its last load, so nothing between its loads may need one of them.
    bool joins_last_channel = false;
    for (const Op& op : block.ops) {
      if (op.code == Opcode::LoadView && plan_.loads.contains(op.result())) {
        if (!std::exchange(joins_last_channel, true))
          plan_.channels.push_back({{}, &op, dataflow_.loop_depth(&block) > 0});
        ChannelPlan& channel = plan_.channels.back();
        channel.loads.push_back(op.result());
        channel.last_use = std::max(channel.last_use, last_use(op));
      }
      if (is_product(op) || op.family() == ir::Family::Control) joins_last_channel = false;
      if (op.code == Opcode::StoreView) consider_store(op);
      if (op.is_loop() && can_overlap(op)) plan_.overlapped_loops.insert(&op);
      for (const ir::Block& region : op.regions) plan_block(region);
    }
  }

  const KernelAnalysis& kernel_;
  const passes::Dataflow& dataflow_;
  const Target& target_;
  const WgmmaProducts& wgmma_;
  const LayoutAssignment& layouts_;
  Notes& notes_;
  std::set<Value> considered_;
  PipelinePlan plan_;
};

}  // namespace

bool PipelinePlan::is_depth_major(const KernelAnalysis& kernel, const Op& product, size_t factor) const {
  const TileSources::Source& source = kernel.sources[product.operands[factor]];
  const bool columns_are_inner = source.positions(1) == axis_bits(kernel.function.type(source.held).shape,
                                                                  loads.at(source.held).axes[0])[0];
  return columns_are_inner == (factor == 0);
}

PipelinePlan plan_pipeline(const KernelAnalysis& kernel, const Target& target, const WgmmaProducts& wgmma,
                           const LayoutAssignment& layouts, Notes& notes) {
  return Planner(kernel, target, wgmma, layouts, notes).run();
}

}  // namespace anytile::codegen::gpu
