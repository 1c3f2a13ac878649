// Moving a tile between layouts, and to and from shared memory.
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;

constexpr int kVectorBytes = 16;

/// A layout whose first `width` registers are neighbours in shared memory, and how to address them.
class SharedAccess {
 public:
  SharedAccess(const SharedTile& tile, const Layout& any, int element_bytes)
      : tile_(tile), element_bytes_(element_bytes) {
    std::vector<uint32_t> vector;
    for (uint32_t offset = 1; offset * element_bytes < kVectorBytes; offset *= 2) {
      const uint32_t position = tile.offsets.source_of(offset);
      const auto sets_bit = [&](uint32_t base) { return (base & offset) != 0; };
      if (!any.registers.source_of(position) || std::ranges::count_if(tile.offsets.bases, sets_bit) > 1)
        break;
      vector.push_back(position);
    }
    layout_ = any.leading_with(vector);
    width_ = int64_t{1} << vector.size();
  }

  const Layout& layout() const { return layout_; }
  int64_t width() const { return width_; }
  LinearMap lane_offsets() const { return tile_.lane_offsets(layout_, element_bytes_); }
  Expr offset(const Expr& r, const Shift& shift = {}) const {
    return tile_.offset(layout_, element_bytes_, r, shift);
  }

 private:
  const SharedTile& tile_;
  int element_bytes_;
  Layout layout_;
  int64_t width_;
};

}  // namespace

/// What the swizzle leaves alone is added, so that it becomes an instruction's immediate offset.
Expr SharedTile::offset(const Layout& layout, int element_bytes, const Expr& r, const Shift& shift) const {
  const Layout placed = layout.then(offsets);
  const uint32_t mixed = placed.threads().reach() | shift.variable_bits;
  const auto known = [&](uint32_t bits) {
    const Expr own = placed.registers.masked(bits).spell(r);
    return shift.constant & bits ? format("({} ^ {})", own, shift.constant & bits) : own;
  };
  const Expr elements = format("({} ^ {}{}) + {}", placed.threads().spell("thread"), known(mixed),
                               shift.variable.empty() ? "" : " ^ " + shift.variable, known(~mixed));
  return format("{}({}) * {}", base.empty() ? "" : base + " + ", elements, element_bytes);
}

Shift SharedTile::shift(const LinearMap& positions, uint32_t inner, const Expr& outer, int64_t step) const {
  const LinearMap along = positions.then(offsets),
                  of_outer = LinearMap::identity(along.bits()).masked(~(step - 1)).then(along);
  return {along(inner), of_outer.spell(outer), of_outer.reach()};
}

size_t ThreadLowering::add_buffer(SharedBuffer buffer) {
  program_.buffers.push_back(buffer);
  return program_.buffers.size() - 1;
}

/// Where a cluster acts as one block, each of its blocks gets all that is written.
void ThreadLowering::write_shared(const SharedTile& tile, ir::Element element, const Layout& layout,
                                  const Elements& elements) {
  const SharedAccess shared(tile, layout, element.bytes());
  const uint32_t copies = layout.threads().ignored(), blocks = schedule_.threads.blocks,
                 spare_lanes = (copies & (blocks - 1)) == blocks - 1 ? blocks : 1;
  if (blocks > 1) add(Sync{Sync::Kind::AwaitCluster});
  Layout one_vector = shared.layout();
  one_vector.registers.bases.resize(exponent_of(shared.width()));
  repeat(layout.register_count(), shared.width(), [&](const Expr& r) {
    const Elements from_r = [&](const Layout&, const Expr& i) {
      return elements(shared.layout(), format("({} + {})", r, i));
    };
    const Registers vector = (fills_words(element, shared.width())
                                  ? fill_packed(fresh("vector"), element.scalar, one_vector, from_r)
                                  : fill_fragment(fresh("vector"), element, one_vector, from_r))
                                 .registers;
    repeat(blocks, spare_lanes, [&](const Expr& block) {
      add(Access{.is_store = true,
                 .registers = vector,
                 .width = vector.count,
                 .buffer = tile.buffer,
                 .address = shared.offset(r),
                 .guard = copies ? format("(thread & {}) < {}", copies, spare_lanes) : "",
                 .block = blocks > 1 ? format("{} + thread % {}", block, spare_lanes) : "",
                 .lane_offsets = shared.lane_offsets()});
    });
  });
}

Fragment ThreadLowering::read_shared(const SharedTile& tile, ir::Element element, const Layout& layout,
                                     const Shift& shift) {
  const SharedAccess shared(tile, layout, element.bytes());
  Fragment fragment =
      declare_fragment(fresh("read"), element, shared.layout(), fills_words(element, shared.width()));
  const int64_t per_register = layout.register_count() / fragment.registers.count;
  repeat(layout.register_count(), shared.width(), [&](const Expr& r) {
    add(Access{.registers = fragment.registers,
               .first = per_register > 1 ? format("{} / {}", r, per_register) : r,
               .width = shared.width() / per_register,
               .buffer = tile.buffer,
               .address = shared.offset(r, shift),
               .lane_offsets = shared.lane_offsets()});
  });
  if (tile.is_unrounded)
    repeat(layout.register_count(), 1,
           [&](const Expr& r) { emit("{0} = at_to_tf32({0});", fragment.registers.at(r)); });
  return fragment;
}

Fragment ThreadLowering::convert(const Fragment& from, const Layout& to) {
  if (from.layout.same_threads(to)) return from;
  const ir::Element element = from.element();

  // One shuffle for each register does it if all lanes want the same register of their sources.
  if (from.layout.warps == to.warps && (to.lanes.reach() & from.layout.registers.reach()) == 0) {
    const auto source_lanes = [&](LinearMap map) {
      for (uint32_t& base : map.bases) base = from.layout.lanes.source_of(base);
      return map;
    };
    const Elements unpacked = [&](const Layout& layout, const Expr& r) { return from.at(layout, r); };
    const Registers source = from.packed
                                 ? fill_fragment(fresh("unpacked"), element, from.layout, unpacked).registers
                                 : from.registers;
    Fragment result = declare_fragment(fresh("moved"), element, to);
    const Expr lane = format("(thread & {})", schedule_.threads.lanes - 1);
    add(Shuffle{
        result.registers, source, from.layout.registers_for(to).spell("r"),
        format("{} ^ {}", source_lanes(to.lanes).spell(lane), source_lanes(to.registers).spell("r"))});
    return result;
  }
  return convert_through_shared(from, to);
}

/// Of the threads that hold copies of an element, only the first is asked.
Fragment ThreadLowering::convert_through_shared(const Fragment& from, const Layout& to) {
  const ir::Element element = from.element();
  const LinearMap offsets = exchange_offsets(from.layout, to, element.bytes());
  SharedBuffer buffer{(offsets.reach() + int64_t{1}) * element.bytes()};
  // A barrier for the whole cluster would wait for all of the GPU's memory to be in order.
  if (schedule_.threads.blocks > 1 && element.bytes() >= 4 && !is_in_loop()) {
    std::tie(buffer.channel, buffer.is_asynchronous) = std::pair(program_.channels.size(), true);
    program_.channels.push_back({.transport = Channel::Transport::Cluster, .bytes_per_stage = buffer.bytes});
  }
  const SharedTile tile{add_buffer(buffer), offsets};
  write_shared(tile, element, from.layout.compact(),
               [&](const Layout& layout, const Expr& r) { return from.at(layout, r); });
  if (buffer.channel) add(ChannelStep{ChannelStep::Kind::Wait, *buffer.channel});
  return read_shared(tile, element, to);
}

/// The larger tile goes through shared memory in row-major order.
void ThreadLowering::lower_cat_or_extract(const ir::Op& op) {
  const bool is_cat = op.code == ir::Opcode::Cat;
  const ir::Type &whole = type(is_cat ? op.result() : op.operands[0]),
                 &part = type(is_cat ? op.operands[0] : op.result());
  const ir::Shape strides = ir::row_major_strides(whole.shape);
  const int bytes = whole.element.bytes();
  const SharedTile all{add_buffer({whole.size() * bytes}), LinearMap::identity(exponent_of(whole.size()))};
  SharedTile slice{all.buffer, {}};
  for (size_t axis = part.rank(); axis-- > 0;)
    for (int64_t step = 1; step < part.shape[axis]; step *= 2)
      slice.offsets.bases.push_back(step * strides[axis]);
  const auto write = [&](const SharedTile& tile, ir::Value value) {
    const Layout layout = natural_layout(value);
    write_shared(tile, whole.element, layout, prepared_elements(value, layout));
  };

  if (is_cat) {
    const auto axis = op.attrs.get<size_t>(ir::Attr::Axis);
    write(slice, op.operands[0]);
    slice.base = std::to_string(part.shape[axis] * strides[axis] * bytes);
    write(slice, op.operands[1]);
  } else {
    write(all, op.operands[0]);
    slice.base = "0";
    for (size_t axis = 0; axis < part.rank(); ++axis)
      slice.base +=
          format(" + (u32)({} & {}) * {}", scalar(op.list()[axis]), whole.shape[axis] / part.shape[axis] - 1,
                 part.shape[axis] * strides[axis] * bytes);
  }
  const Layout layout =
      is_scalar(op.result()) ? default_layout(1, schedule_.threads) : layouts_.tiles.at(op.result());
  bind(op.result(), read_shared(is_cat ? all : slice, whole.element, layout));
}

}  // namespace anytile::codegen::gpu
