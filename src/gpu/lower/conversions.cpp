// Moving a tile between layouts, and taking tiles apart and putting them together.
#include "gpu/lower/operations.h"
#include "gpu/lower/shared_memory.h"
#include "gpu/transform/layout_solver.h"

namespace anytile::gpu {
namespace {

/// An `extract` whose index is known only at run time picks among so many parts in registers.
constexpr int64_t kMaxPartsToSelect = 16;

SharedTile exchange_buffer(Context& context, const Layout& writer, const Layout& reader, int element_bytes,
                           const ir::Attributes& attrs = {}) {
  const LinearMap offsets = exchange_offsets(writer, reader, element_bytes);
  return {context.out.buffer((offsets.reach() + int64_t{1}) * element_bytes, kVectorBytes, {}, attrs),
          offsets, context.out.i32(0)};
}

/// For one use. A barrier for the whole cluster would wait for all of the GPU's memory to be in order.
Val counting_mbarrier(Context& context, int64_t bytes) {
  ThreadBuilder& out = context.out;
  Val mbarrier;
  out.at_entry([&] {
    mbarrier = out.buffer(kMbarrierBytes, kMbarrierBytes, {}, {{Attr::Dedicated, 1}});
    out.when(equal(context.thread % (context.threads.threads() / context.threads.ctas), 0), [&] {
      out.add(Opcode::Mbarrier, {mbarrier, out.i32(0), out.i32(1)}, {},
              {{Attr::Mbarrier, number(Mbarrier::Init)}});
      out.add(Opcode::Mbarrier, {mbarrier, out.i32(0), out.i32(bytes)}, {},
              {{Attr::Mbarrier, number(Mbarrier::Expect)}});
    });
  });
  return mbarrier;
}

Fragment shuffled(Context& context, const Fragment& from, const Layout& to) {
  const auto source_lanes = [&](LinearMap map) {
    for (uint32_t& base : map.bases) base = from.layout.lanes.source_of(base);
    return map;
  };
  return fill_fragment(context.out, "moved", from.element(), to, [&](const Layout&, Val r) {
    const Val own = from.at(to, r), lane = map_bits(source_lanes(to.lanes), context.lane()) ^
                                           map_bits(source_lanes(to.registers), r);
    return context.out.add(Opcode::Shuffle, {own, lane}, {own.type()})[0];
  });
}

/// For each swap, two lanes each keep half of their registers and exchange the other half.
Fragment swapped(Context& context, const Fragment& from, const Layout& to, const std::vector<int>& swaps) {
  ThreadBuilder& out = context.out;
  // The traded positions come last, so that packed words move whole.
  Layout layout = from.layout;
  std::vector<uint32_t>& registers = layout.registers.bases;
  std::erase_if(registers, [&](uint32_t base) { return to.lanes.source_of(base) != 0; });
  const bool is_packed = fills_words(from.element(), layout.register_count());
  for (const int bit : swaps) registers.push_back(to.lanes.bases[bit]);
  Fragment result = fill_fragment(out, "swapped", from.element(), layout, from.elements(), is_packed);
  const int64_t count = count_of(result.registers);
  for (size_t i = 0; i < swaps.size(); ++i) {
    const int64_t lane_bit = int64_t{1} << swaps[i], distance = count >> (swaps.size() - i);
    const Val is_lower = equal(context.thread & lane_bit, 0);
    out.repeat(count / 2, 1, [&](Val pair) {
      const Val r = pair / distance * (2 * distance) + pair % distance;
      const Val first = get(result.registers, r), second = get(result.registers, r + distance);
      const Val received = out.add(
          Opcode::Shuffle, {select(is_lower, second, first), context.lane() ^ lane_bit}, {first.type()})[0];
      set(result.registers, r, select(is_lower, first, received));
      set(result.registers, r + distance, select(is_lower, received, second));
    });
    std::swap(result.layout.lanes.bases[swaps[i]],
              result.layout.registers.bases[registers.size() - swaps.size() + i]);
  }
  return result;
}

/// Which part an `extract` takes. Its bits are those that `completed` adds to a layout of the part.
Val part_number(Context& context, const Op& op) {
  const ir::Shape &whole = context.type(op.operands[0]).shape, &part = context.type(op.result()).shape;
  Val number = context.out.i32(0);
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const int64_t count = whole[axis] / part[axis];
    number = number * count + resize(context.scalars[op.list()[axis]], Scalar::I32) % count;
  }
  return number;
}

}  // namespace

Fragment convert(Context& context, const Fragment& from, const Layout& to) {
  if (from.layout.same_threads(to)) return from;
  if (const std::vector<int> swaps = lane_swaps(from.layout, to); !swaps.empty())
    return swapped(context, from, to, swaps);
  return needs_shared_memory(from.layout, to) ? convert_through_shared(context, from, to)
                                              : shuffled(context, from, to);
}

Fragment convert_through_shared(Context& context, const Fragment& from, const Layout& to) {
  const ir::Element element = from.element();
  const bool is_counted = context.threads.ctas > 1 && element.bytes() >= 4 && context.loop_depth == 0;
  ir::Attributes attrs;
  set_flag(attrs, Attr::Dedicated, is_counted);
  const SharedTile tile = exchange_buffer(context, from.layout, to, element.bytes(), attrs);
  const Val mbarrier =
      is_counted ? counting_mbarrier(context, (tile.offsets.reach() + int64_t{1}) * element.bytes()) : Val{};
  write_shared(context, tile, element, from.layout.compact(), from.elements(), mbarrier);
  if (is_counted)
    context.out.add(Opcode::Mbarrier, {mbarrier, context.out.i32(0), context.out.i32(0)}, {},
                    {{Attr::Mbarrier, number(Mbarrier::Wait)}});
  return read_shared(context, tile, element, to);
}

void lower_extract(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  const Value source = op.operands[0];
  const ir::Type &whole = context.type(source), &part = context.type(op.result());
  const Layout wanted = context.layout_of(op.result()),
               embedded = wanted.then(embedding(part.shape, whole.shape));
  // Its first registers are those of the first part, and so on.
  const Layout by_parts = completed(embedded, whole.size());
  const int64_t parts = whole.size() / part.size(), count = wanted.register_count();
  const Val number = part_number(context, op);
  const bool is_indexable = number.constant() || context.has_no_fragment_behind(source);
  const bool is_at_hand =
      context.has_no_fragment_behind(source) || context.layout_of(source).same_threads(embedded);
  if (is_at_hand && (is_indexable || parts <= kMaxPartsToSelect))
    return context.bind(op.result(),
                        fill_fragment(
                            out, "part", part.element, wanted,
                            [&](const Layout&, Val r) {
                              Val picked =
                                  context.element(source, by_parts, is_indexable ? number * count + r : r);
                              for (int64_t other = 1; !is_indexable && other < parts; ++other)
                                picked = select(equal(number, other),
                                                context.element(source, by_parts, r + other * count), picked);
                              return picked;
                            },
                            fills_words(part.element, count)));

  const SharedTile all = exchange_buffer(context, context.layout_of(source), embedded, whole.element.bytes());
  write_shared(context, all, whole.element, context.layout_of(source), context.elements(source));
  const LinearMap starts =
      LinearMap{{by_parts.registers.bases.begin() + exponent_of(count), by_parts.registers.bases.end()}}.then(
          all.offsets);
  SharedTile first = all;
  first.offsets = embedding(part.shape, whole.shape).then(all.offsets);
  context.bind(op.result(), read_shared(context, first, whole.element, wanted,
                                        {0, map_bits(starts, number), starts.reach()}));
}

/// The threads of the result hold the same positions of both parts.
void lower_cat(Context& context, const Op& op) {
  const ir::Type& whole = context.type(op.result());
  const Layout layout = context.layout_of(op.result());
  const Layout of_part = layout.then(projection(whole.shape, context.type(op.operands[0]).shape)).compact();
  const int64_t count = of_part.register_count();
  const Fragment joined = declare_fragment(
      context.out, "joined", whole.element,
      completed(of_part.then(embedding(context.type(op.operands[0]).shape, whole.shape)), whole.size()));
  for (const int64_t i : {0, 1})
    context.out.repeat(count, 1, [&](Val r) {
      set(joined.registers, r + i * count, context.element(op.operands[i], of_part, r));
    });
  context.bind(op.result(), joined);
}

}  // namespace anytile::gpu
