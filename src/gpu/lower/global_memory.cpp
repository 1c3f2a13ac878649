// Accesses to global memory by the threads themselves.
#include "gpu/lower/addressing.h"
#include "gpu/lower/operations.h"
#include "gpu/lower/shared_memory.h"

namespace anytile::gpu {
namespace {

/// What an access gives where it is masked or outside its view, as `scalar`.
Elements padding_of(Context& context, const Op& op, Scalar scalar) {
  const Value given = analysis::masked_result(op);
  const uint64_t bits =
      analysis::is_view_access(op) ? context.type(analysis::accessed_location(op)).padding_bits() : 0;
  return [=, &context](const Layout& layout, Val r) {
    return given ? cast(context.element(given, layout, r), scalar) : context.out.constant(scalar, bits);
  };
}

/// A number that two accesses share if, wherever they meet, the same thread does both. Zero if that is not
/// known. It holds for rows of one length and layout that lie a multiple of that length from one pointer, as
/// in an update in place.
int64_t ownership_of(Context& context, const Op& op) {
  const KernelAnalysis& kernel = context.kernel;
  if (analysis::is_view_access(op) || op.is_atomic() || !op.attrs.has(Attr::Chain)) return 0;
  const Layout layout = context.layout_of(analysis::accessed_tile(op));
  Value base = op.operands[0];
  const int64_t length = kernel.type(base).size();
  const auto is_whole_row = [&](const analysis::AxisFacts& axis) { return axis.contiguity == length; };
  if (layout.threads().ignored() != 0 || std::ranges::none_of(kernel.facts[base].axes, is_whole_row))
    return 0;
  const auto is_whole_rows_away = [&](const analysis::TileFacts& offsets) {
    const auto row = std::ranges::find_if(offsets.axes, is_whole_row);
    return (row == offsets.axes.end() ? offsets.divisibility : row->divisibility) >= length;
  };
  for (const Op* step = nullptr; (step = kernel.dataflow.definition(base)); base = step->operands[0])
    if (step->code == Opcode::Offset ? !is_whole_rows_away(kernel.facts[step->operands[1]])
                                     : step->family() != ir::Family::Rearrange)
      break;
  if (kernel.dataflow.loop_depth(kernel.dataflow.block_of(base)) > 0) return 0;
  return context.ownerships.try_emplace({base, layout}, context.ownerships.size() + 1).first->second;
}

ir::Attributes attributes_of(Context& context, const Op& op) {
  ir::Attributes attrs = order_of(op);
  if (const int64_t ownership = ownership_of(context, op)) attrs.set(Attr::Ownership, ownership);
  set_flag(attrs, Attr::ReadOnly, op.attrs.flag(Attr::ReadOnly));
  if (op.is_atomic()) {
    for (const Attr attr : {Attr::AtomicMode, Attr::Scope}) attrs.set(attr, op.attrs.get(attr));
    attrs.set(Attr::AType, number(context.type(op.operands[0]).scalar()));
  }
  // With programmatic dependent launch, the kernel that writes the array may still be running when this one
  // starts.
  set_flag(attrs, Attr::NonCoherent, op.attrs.flag(Attr::ReadOnly) && !context.target.may_start_early());
  return attrs;
}

/// Between `data` and memory, `width` elements at a time where no edge cuts them.
void move_vectors(Context& context, const Op& op, const AccessPattern& pattern, const Addressing& addressing,
                  const Fragment& data) {
  ThreadBuilder& out = context.out;
  const int64_t width = pattern.width(data.layout), per_register = data.elements_per_register();
  const auto move = [&](Val r, int64_t count, Val guard) {
    ir::Attributes attrs = attributes_of(context, op);
    attrs.set(Attr::Width, count / per_register);
    std::vector<Val> operands{data.registers, r / per_register, {}, addressing.address(r), guard};
    if (!is_load(op)) operands.emplace_back();
    out.add(is_load(op) ? Opcode::Load : Opcode::Store, operands, {}, attrs);
  };
  const auto is_whole = [&](Val r) {
    const int64_t step = pattern.uniform_run() >= width  ? width
                         : pattern.convex_run() >= width ? width - 1
                                                         : pattern.uniform_run();
    Val all = addressing.is_enabled(r);
    for (int64_t i = step; i < width; i += step) all = all & addressing.is_enabled(r + i);
    return all;
  };
  out.repeat(data.layout.register_count(), width, [&](Val r) { move(r, width, is_whole(r)); });
  // Vectors that an edge cuts come second, so that no branch keeps the whole ones from being in flight
  // together.
  if (pattern.uniform_run() >= width) return;
  out.repeat(data.layout.register_count(), width, [&](Val r) {
    out.when(negated(is_whole(r)),
             [&] { out.repeat(width, 1, [&](Val i) { move(r + i, 1, addressing.is_enabled(r + i)); }); });
  });
}

/// The elements of an atomic access are not ordered with each other, so one fence on each side serves them
/// all.
void between_fences(Context& context, const Op& op, const Layout& layout,
                    const ScalarBuilder::Body& accesses) {
  const auto semantics = op.attrs.get<ir::Semantics>(Attr::Semantics);
  const auto fence_for = [&](ir::Semantics side) {
    if (semantics == side || semantics == ir::Semantics::AcquireRelease)
      context.out.when(context.is_first_holder(layout), [&] {
        context.out.sync(Sync::Fence, {{Attr::Scope, op.attrs.get(Attr::Scope)}});
      });
  };
  // As a group, so that a barrier for the accesses also precedes the first fence.
  context.out.group([&] {
    fence_for(ir::Semantics::Release);
    accesses();
    fence_for(ir::Semantics::Acquire);
  });
}

}  // namespace

void lower_access(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const Value tile = analysis::accessed_tile(op);
  const Scalar scalar = context.type(tile).scalar();
  // A bool in memory may be any byte, and a load may round f32 to tf32.
  const Scalar in_memory = is_load(op) && scalar == Scalar::I1
                               ? Scalar::I8
                               : context.type(analysis::accessed_location(op)).scalar();
  const AccessPattern pattern = context.kernel.pattern(op);
  const Layout layout = pattern.in_memory_order(context.layout_of(op.is_atomic() ? op.result() : tile));
  const Addressing addressing = addressing_of(context, op, layout);
  const bool is_packed =
      pattern.uniform_run() >= pattern.width(layout) && fills_words({in_memory}, pattern.width(layout));
  const Fragment data =
      fill_fragment(out, is_load(op) ? "loaded" : "stored", {in_memory}, layout,
                    is_load(op) ? padding_of(context, op, in_memory) : context.elements(tile), is_packed);
  out.when(is_load(op) ? out.constant(Scalar::I1, 1) : context.is_first_holder(layout),
           [&] { move_vectors(context, op, pattern, addressing, data); });
  if (!is_load(op)) return;
  context.bind(tile, in_memory == scalar
                         ? data
                         : fill_fragment(out, "converted", {scalar}, layout, [&](const Layout& in, Val r) {
                             return scalar == Scalar::I1 ? compare(ir::Predicate::NotEqual, data.at(in, r), 0)
                                                         : cast(data.at(in, r), scalar);
                           }));
}

/// One thread does each element, and tells those that hold copies of it what it saw.
void lower_atomic(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const bool has_result = context.type(op.result()).is_tile();
  const ir::Element element = context.type(analysis::accessed_tile(op)).element;
  const Layout layout = context.layout_of(has_result ? op.result() : analysis::accessed_tile(op));
  if (op.attrs.has(Attr::Width))
    return between_fences(context, op, layout, [&] { lower_access(context, op); });

  const Addressing addressing = addressing_of(context, op, layout);
  const Fragment old = fill_fragment(out, "old", element, layout, padding_of(context, op, element.scalar));
  const bool is_single = layout.register_count() == 1;
  ir::Attributes each = op.attrs;
  if (!is_single) each.set(Attr::Semantics, number(ir::Semantics::Relaxed));
  const size_t data_operands = op.code == Opcode::LoadPtr ? 1 : op.operands.size() - 2;
  const auto update = [&](Val r) {
    out.when(context.is_first_holder(layout) & addressing.is_enabled(r), [&] {
      std::vector<Val> operands(op.operands.size());
      for (size_t i = 0; i < data_operands; ++i) operands[i] = context.element(op.operands[i], layout, r);
      std::vector<ir::Type> types{ir::Type::token()};
      if (has_result) types.insert(types.begin(), ir::Type::tile(element));
      const Val seen = out.add(op.code, operands, types, each)[0];
      if (has_result) set(old.registers, r, op.attrs.flag(Attr::Spins) ? out.i32(0) : seen);
    });
  };
  const auto update_all = [&] { out.repeat(layout.register_count(), 1, update); };
  is_single ? out.group(update_all) : between_fences(context, op, layout, update_all);
  if (has_result && !context.kernel.dataflow.users(op.result()).empty())
    context.bind(op.result(),
                 layout.threads().ignored() != 0 ? convert_through_shared(context, old, layout) : old);
}

void lower_async_copy(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const Value stage = op.operands[op.code == Opcode::CopyView ? 1 : 2];
  const SharedTile& tile = context.shared_tiles.at(stage);
  const int bytes = context.type(stage).element.bytes();
  const AccessPattern pattern = context.kernel.pattern(op);
  const Layout layout = pattern.coalesced(context.threads);
  const int64_t width = pattern.copy_width(context.threads);
  const Addressing addressing = addressing_of(context, op, layout);
  ir::Attributes attrs = order_of(op);
  attrs.set(Attr::Bytes, width * bytes);
  attrs.set(Attr::Bases, lane_offsets(tile, layout, bytes));
  out.when(context.is_first_holder(layout), [&] {
    out.repeat(layout.register_count(), width, [&](Val r) {
      const Val inside = pattern.uniform_run() >= width
                             ? out.i32(width)
                             : minimum(addressing.room(r, pattern.nearest_axis()), width, true);
      out.add(Opcode::CpAsync,
              {tile.buffer, offset_in(context, tile, layout, bytes, r), addressing.address(r),
               select(addressing.is_enabled(r), inside * bytes, 0)},
              {}, attrs);
    });
  });
}

void lower_prefetch(Context& context, const Op& op) {
  const AccessPattern pattern = context.kernel.pattern(op);
  const Layout layout = pattern.coalesced(context.threads);
  const Addressing addressing = addressing_of(context, op, layout);
  context.out.repeat(layout.register_count(), pattern.width(layout), [&](Val r) {
    context.out.when(addressing.is_enabled(r),
                     [&] { context.out.add(Opcode::Prefetch, {addressing.address(r)}); });
  });
}

}  // namespace anytile::gpu
