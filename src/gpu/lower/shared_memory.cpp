#include "gpu/lower/shared_memory.h"

#include "gpu/layout/mma_layouts.h"

namespace anytile::gpu {
namespace {

/// A layout whose first `width` registers are neighbours in shared memory.
struct Vectors {
  Vectors(const SharedTile& tile, const Layout& any, int element_bytes) {
    std::vector<uint32_t> positions;
    for (uint32_t offset = 1; offset * element_bytes < kVectorBytes; offset *= 2) {
      const uint32_t position = tile.offsets.source_of(offset);
      const auto sets_bit = [&](uint32_t base) { return (base & offset) != 0; };
      if (!any.registers.source_of(position) || std::ranges::count_if(tile.offsets.bases, sets_bit) > 1)
        break;
      positions.push_back(position);
    }
    layout = any.leading_with(positions);
    width = int64_t{1} << positions.size();
  }

  Layout layout;
  int64_t width;
};

/// Whether the hardware applies a swizzle to its addresses, in which case that must start at a pattern's
/// start.
bool is_seen_by_hardware(const Context& context, Value shared) {
  return std::ranges::any_of(context.kernel.dataflow.users(shared), [&](const Op* user) {
    const bool is_a_view = user->code == Opcode::Stage || user->code == Opcode::SharedView;
    return is_a_view ? is_seen_by_hardware(context, user->result())
                     : is_wgmma(*user) || user->code == Opcode::TmaLoad;
  });
}

int64_t alignment_of(const Context& context, Value allocated) {
  return is_seen_by_hardware(context, allocated) ? kSwizzleAlignment : kVectorBytes;
}

void send_words(Context& context, Val vector, const SharedTile& tile, Val offset, Val cta, Val mbarrier) {
  for (int64_t i = 0; i < count_of(vector); ++i) {
    const int64_t bytes = vector.type().element.bytes();
    const Val element = get(vector, i);
    const Val bits = element.type().element.is_pointer
                         ? convert(Opcode::PtrToInt, element, Scalar::I64)
                         : convert(Opcode::Bitcast, element, bytes == 8 ? Scalar::I64 : Scalar::I32);
    for (int64_t part = 0; part < bytes; part += 4)
      context.out.add(Opcode::SendWord, {resize(bits >> 8 * part, Scalar::I32), tile.buffer,
                                         offset + (i * bytes + part), cta, mbarrier});
  }
}

}  // namespace

Shift shift_along(const SharedTile& tile, const LinearMap& positions, uint32_t inner, Val outer,
                  int64_t step) {
  const LinearMap along = positions.then(tile.offsets),
                  of_outer = LinearMap::identity(along.bits()).masked(~(step - 1)).then(along);
  return {along(inner), map_bits(of_outer, outer), of_outer.reach()};
}

int64_t stage_bytes(const Context& context, Value allocated) {
  return round_up(bytes_of(context.type(allocated)), alignment_of(context, allocated));
}

SharedTile allocate_tile(Context& context, const Op& op) {
  const PipelineState* pipeline = op.operands[0] ? &context.pipelines.at(op.operands[0]) : nullptr;
  ir::Attributes attrs;
  set_flag(attrs, Attr::Dedicated, pipeline && is_by_producer(pipeline->copy));
  return {context.out.buffer(stage_bytes(context, op.result()), alignment_of(context, op.result()),
                             pipeline ? pipeline->handle : Val{}, attrs),
          {},
          context.out.i32(0),
          op.attrs.flag(Attr::Unrounded)};
}

/// What the swizzle leaves alone is added, so that it becomes an instruction's immediate offset.
Val offset_in(Context& context, const SharedTile& tile, const Layout& layout, int element_bytes, Val r,
              const Shift& shift) {
  const Layout placed = layout.then(tile.offsets);
  const uint32_t mixed = placed.threads().reach() | shift.variable_bits;
  const auto known = [&](uint32_t bits) {
    return map_bits(placed.registers.masked(bits), r) ^ (shift.constant & bits);
  };
  Val swizzled = map_bits(placed.threads(), context.thread) ^ known(mixed);
  if (shift.variable) swizzled = swizzled ^ shift.variable;
  return tile.base + swizzled * element_bytes + known(~mixed) * element_bytes;
}

ir::Integers lane_offsets(const SharedTile& tile, const Layout& layout, int element_bytes) {
  const LinearMap offsets = layout.lanes.then(tile.offsets).scaled(element_bytes);
  return {offsets.bases.begin(), offsets.bases.end()};
}

void write_shared(Context& context, const SharedTile& tile, ir::Element element, const Layout& layout,
                  const Elements& elements, Val mbarrier) {
  ThreadBuilder& out = context.out;
  const Vectors vectors(tile, layout, element.bytes());
  // Lanes that hold copies each serve another CTA.
  const uint32_t copies = layout.threads().ignored(), ctas = context.threads.ctas,
                 spare_lanes = (copies & (ctas - 1)) == ctas - 1 ? ctas : 1;
  if (ctas > 1) out.sync(Sync::ClusterStarted);
  Layout one_vector = vectors.layout;
  one_vector.registers.bases.resize(exponent_of(vectors.width));
  out.repeat(layout.register_count(), vectors.width, [&](Val r) {
    const Elements from_r = [&](const Layout&, Val i) { return elements(vectors.layout, r + i); };
    const Val vector =
        fill_fragment(out, "vector", element, one_vector, from_r, fills_words(element, vectors.width))
            .registers;
    const Val offset = offset_in(context, tile, vectors.layout, element.bytes(), r),
              writes = less(context.thread & copies, spare_lanes);
    out.repeat(ctas, spare_lanes, [&](Val first_cta) {
      const Val cta = ctas > 1 ? first_cta + context.thread % spare_lanes : Val{};
      if (mbarrier)
        return out.when(writes, [&] { send_words(context, vector, tile, offset, cta, mbarrier); });
      out.add(Opcode::Store, {vector, out.i32(0), tile.buffer, offset, writes, cta}, {},
              {{Attr::Width, count_of(vector)},
               {Attr::Bases, lane_offsets(tile, vectors.layout, element.bytes())}});
    });
  });
}

Fragment read_shared(Context& context, const SharedTile& tile, ir::Element element, const Layout& layout,
                     const Shift& shift) {
  ThreadBuilder& out = context.out;
  const Vectors vectors(tile, layout, element.bytes());
  Fragment fragment =
      declare_fragment(out, "read", element, vectors.layout, fills_words(element, vectors.width));
  const int64_t per_register = fragment.elements_per_register();
  out.repeat(layout.register_count(), vectors.width, [&](Val r) {
    out.add(Opcode::Load,
            {fragment.registers,
             r / per_register,
             tile.buffer,
             offset_in(context, tile, vectors.layout, element.bytes(), r, shift),
             {}},
            {},
            {{Attr::Width, vectors.width / per_register},
             {Attr::Bases, lane_offsets(tile, vectors.layout, element.bytes())}});
  });
  if (tile.is_unrounded)
    out.repeat(layout.register_count(), 1,
               [&](Val r) { set(fragment.registers, r, rounded_to_tf32(get(fragment.registers, r))); });
  return fragment;
}

Val rounded_to_tf32(Val unrounded) {
  return cast(convert(Opcode::Bitcast, unrounded, Scalar::F32), Scalar::TF32);
}

}  // namespace anytile::gpu
