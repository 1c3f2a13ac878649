// Loads and stores by the threads themselves, through views and through pointers alike.
#include "gpu/layout/access_pattern.h"
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {

using fmt::format;
using ir::Op;
using ir::Value;

constexpr int64_t kTileWorthPrefetching = 16384;
/// In bytes. Half of it comes too late, and three times it is evicted before its use.
constexpr int64_t kPrefetchDistance = 4 << 20;

/// Each takes a register's number.
struct ThreadLowering::Addressing {
  std::function<Expr(const Expr&)> address, is_enabled, padding;
};

ThreadLowering::Addressing ThreadLowering::view_addressing(const Op& op, const Layout& layout) {
  const analysis::View view = analysis::accessed_view(dataflow(), op);
  const ir::Shape& shape = type(analysis::accessed_tile(op)).shape;
  const TileWindow window = open_window(view);
  const int bytes = ir::byte_size(view.scalar);

  // The thread's share of each sum is worked out once, and the register's share is a constant.
  std::vector<LinearMap> coordinates;
  std::vector<Expr> room;
  Expr start = window.origin;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Layout along = layout.then(coordinate_map(shape, axis));
    coordinates.push_back(along.registers);
    const Expr first = along.threads().spell("thread");
    room.push_back(first == "0" ? window.room[axis]
                                : let("i32", "room", format("{} - (i32){}", window.room[axis], first)));
    if (first != "0") start += format(" + (i32){} * {} * {}", first, window.strides[axis], bytes);
  }
  start = let("address", "start", start);

  const auto address = [=](const Expr& r) {
    Expr sum = start;
    for (size_t axis = 0; axis < coordinates.size(); ++axis)
      if (coordinates[axis].reach())
        sum += format(" + (i32){} * {} * {}", coordinates[axis].spell(r), window.strides[axis], bytes);
    return sum;
  };
  const auto is_enabled = [=](const Expr& r) {
    std::vector<Expr> tests;
    for (size_t axis = 0; axis < coordinates.size(); ++axis)
      tests.push_back(format("((i32){} < {})", coordinates[axis].spell(r), room[axis]));
    return tests.empty() ? "1" : format("{}", fmt::join(tests, " & "));
  };
  return {address, is_enabled, [=](const Expr&) { return literal(view.scalar, view.padding_bits); }};
}

ThreadLowering::Addressing ThreadLowering::pointer_addressing(const Op& op, const Layout& layout) {
  const auto of = [&](Value value, const char* absent) -> std::function<Expr(const Expr&)> {
    prepare(value, layout);
    return [=, this](const Expr& r) { return value ? element(value, layout, r) : absent; };
  };
  return {of(op.operands[0], ""), of(analysis::access_mask(op), "1"), of(analysis::masked_result(op), "0")};
}

ThreadLowering::Addressing ThreadLowering::addressing_of(const Op& op, const Layout& layout) {
  return analysis::is_view_access(op) ? view_addressing(op, layout) : pointer_addressing(op, layout);
}

/// One thread does each element, and tells those that hold copies of it what it saw.
void ThreadLowering::lower_atomic(const Op& op) {
  const Layout& layout = layouts_.operations.at(&op);
  const Addressing addressing = pointer_addressing(op, layout);
  for (const Value operand : op.operands) prepare(operand, layout);
  const Fragment old = fill_fragment(fresh("old"), type(analysis::accessed_tile(op)).element, layout,
                                     [&](const Layout&, const Expr& r) { return addressing.padding(r); });
  const uint32_t copies = layout.threads().ignored();
  repeat(layout.register_count(), 1, [&](const Expr& r) {
    const Expr call = atomic_call(op, [&](Value value) { return element(value, layout, r); });
    add(Code{format("if ((thread & {}) == 0 && {}) {} = {};", copies, addressing.is_enabled(r),
                    old.registers.at(r), call),
             true, kernel_.effects.has_earlier_conflict(op)});
  });
  if (op.code != ir::Opcode::StorePtr && !dataflow().users(op.result()).empty())
    bind(op.result(), copies ? convert_through_shared(old, layout) : old);
}

/// A block with very large tiles spends long between its loads, and few such blocks fit beside each other. So
/// it asks L2 for what a later block will load, which keeps the memory busy.
void ThreadLowering::prefetch_for_later_block(const Op& load, const Addressing& addressing, int64_t registers,
                                              int64_t width) {
  const ir::Type& tile = type(load.result());
  if (dialect() != Dialect::Cuda || load.code != ir::Opcode::LoadView ||
      tile.size() < kTileWorthPrefetching || !schedule_.wgmma.empty() || is_in_loop())
    return;
  const int64_t ahead = ceil_div(kPrefetchDistance, tile.size() * tile.element.bytes());
  for (const analysis::ViewAxis& axis : analysis::accessed_view(dataflow(), load).axes) {
    if (dataflow().grid_axis(axis.index) != 0) continue;
    const Expr exists =
        format("({} + {}l) * {} <= {}", scalar(axis.index), ahead + 1, axis.tile, dimension(axis.extent));
    return repeat(registers, width, [&](const Expr& r) {
      emit("if (({}) & {}) at_prefetch({} + {}l * {});", exists, addressing.is_enabled(r),
           addressing.address(r), ahead * axis.tile * tile.element.bytes(), dimension(axis.stride));
    });
  }
}

void ThreadLowering::copy_to_shared(const Op& load, const SharedTile& tile) {
  const AccessPattern pattern(dataflow(), kernel_.facts, load);
  const Layout layout = pattern.coalesced(schedule_.threads);
  const int64_t width = pattern.uncut_width(schedule_.threads);
  const int bytes = type(load.result()).element.bytes();
  const Addressing addressing = addressing_of(load, layout);
  const uint32_t copies = layout.threads().ignored();
  open(ScopeKind::Plain, copies ? format("if ((thread & {}) == 0)", copies) : "");
  repeat(layout.register_count(), width, [&](const Expr& r) {
    add(AsyncCopy{tile.buffer, tile.offset(layout, bytes, r), addressing.address(r), addressing.is_enabled(r),
                  width * bytes, tile.lane_offsets(layout, bytes)});
  });
  close();
}

void ThreadLowering::copy_to_registers(const Op& load, const Fragment& fragment) {
  const Layout& layout = fragment.layout;
  const int64_t width = AccessPattern(dataflow(), kernel_.facts, load).uncut_width(schedule_.threads),
                per_register = layout.register_count() / fragment.registers.count;
  const Addressing addressing = addressing_of(load, layout);
  repeat(fragment.registers.count, 1, [&](const Expr& r) { emit("{} = 0;", fragment.registers.at(r)); });
  repeat(layout.register_count(), width, [&](const Expr& r) {
    add(Access{.registers = fragment.registers,
               .first = format("{} / {}", r, per_register),
               .width = width / per_register,
               .address = addressing.address(r),
               .guard = addressing.is_enabled(r),
               .is_stable = true});
  });
}

void ThreadLowering::lower_access(const Op& op) {
  const Value tile = analysis::accessed_tile(op);
  const ir::Element element_type = type(tile).element;
  const bool is_store = op.family() == ir::Family::Write;
  const AccessPattern pattern(dataflow(), kernel_.facts, op);
  const Layout layout = pattern.in_memory_order(layouts_.operations.at(&op));
  const int64_t width = pattern.width(layout);
  const Addressing addressing = addressing_of(op, layout);

  const Elements padding = [&](const Layout&, const Expr& r) { return addressing.padding(r); };
  const Elements initial = is_store ? prepared_elements(tile, layout) : padding;
  const bool is_packed = pattern.uniform_run() >= width && fills_words(element_type, width);
  const std::string stem = fresh(is_store ? "stored" : "loaded");
  const Fragment data = is_packed ? fill_packed(stem, element_type.scalar, layout, initial)
                                  : fill_fragment(stem, element_type, layout, initial);
  const int64_t per_register = layout.register_count() / data.registers.count;
  Access access{.is_store = is_store,
                .registers = data.registers,
                .is_stable = !is_store && kernel_.effects.is_stable(op),
                .is_ordered = kernel_.effects.has_earlier_conflict(op)};
  const auto move = [&](const Expr& r, int64_t count, Expr guard) {
    std::tie(access.first, access.width, access.guard, access.address) =
        std::tuple(is_packed ? format("{} / {}", r, per_register) : r, count / per_register, std::move(guard),
                   addressing.address(r));
    add(access);
  };
  const auto is_whole = [&](const Expr& r) {
    std::vector<Expr> tests;
    const int64_t step = pattern.uniform_run() >= width  ? width
                         : pattern.convex_run() >= width ? width - 1
                                                         : pattern.uniform_run();
    for (int64_t i = 0; i < width; i += step)
      tests.push_back(addressing.is_enabled(i == 0 ? r : format("({} + {})", r, i)));
    return format("{}", fmt::join(tests, " & "));
  };

  const uint32_t copies = is_store ? layout.threads().ignored() : 0;
  open(ScopeKind::Plain, copies ? format("if ((thread & {}) == 0)", copies) : "");
  repeat(layout.register_count(), width, [&](const Expr& r) { move(r, width, is_whole(r)); });
  // Vectors that an edge cuts come second, so that no branch keeps the whole ones from being in flight
  // together.
  if (pattern.uniform_run() < width)
    repeat(layout.register_count(), width, [&](const Expr& r) {
      open(ScopeKind::Plain, format("if (!({}))", is_whole(r)));
      repeat(width, 1, [&](const Expr& i) {
        move(format("({} + {})", r, i), 1, addressing.is_enabled(format("({} + {})", r, i)));
      });
      close();
    });
  close();
  if (is_store) return;
  prefetch_for_later_block(op, addressing, layout.register_count(), width);
  if (element_type.scalar == ir::Scalar::I1)  // A bool in memory may be any byte.
    repeat(layout.register_count(), 1, [&](const Expr& r) { emit("{0} = {0} != 0;", data.registers.at(r)); });
  if (analysis::is_view_access(op) &&
      element_type != type(op.operands[0]).element)  // See choose_product_forms.
    repeat(layout.register_count(), 1, [&](const Expr& r) {
      emit("{} = {};", data.registers.at(r), narrow(element_type.scalar, data.registers.at(r)));
    });
  bind(tile, data);
}

}  // namespace anytile::codegen::gpu
